/*
 * history.h
 *		The table of tasks that have succeeded.
 */
#ifndef FANOUT_HISTORY_H
#define FANOUT_HISTORY_H

#include "store/task.h"

/* The totals of one lane of a job's history, or of all its lanes. */
typedef struct Tally
{
	int64 tasks;
	int64 rows;
} Tally;

extern void history_append(const Task *task, int lane, Tally *tally);
extern Tally history_tally_lane(int64 job, int lane);
extern Tally history_tally(int64 job);
extern void history_trim(int64 job, int lane, int64 first, int64 last);
extern int64 history_delete_some(int64 job, int64 limit);

#endif
