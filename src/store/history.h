/*
 * history.h
 *		The table of tasks that have succeeded.
 */
#ifndef FANOUT_HISTORY_H
#define FANOUT_HISTORY_H

#include "nodes/bitmapset.h"

#include "store/task.h"

/* The totals of one lane of a job's history, or of all its lanes. */
typedef struct Tally
{
	int64 tasks;
	int64 rows;
} Tally;

/* The end of a lane, for the one worker that appends to it. */
typedef struct Lane
{
	int64 job;
	int32 number;
	int64 position; /* of the last entry, from 1 */
	Tally tally;
	ItemPointerData counter; /* that entry, if it lists no task */
	uint64 generation;		 /* of the table, when that was its position */
	int64 trimmed;			 /* nothing is left up to this position */
} Lane;

extern void history_open(Lane *lane, int64 job, int number);
extern void history_append(Lane *lane, const Task *task, bool listed);
extern void history_trim(Lane *lane, int keep);
extern Tally history_tally(int64 job);
extern List *history_list(int64 job);
extern void history_revoke(int64 job, const Bitmapset *tasks);
extern int64 history_delete_some(int64 job, int64 limit);

#endif
