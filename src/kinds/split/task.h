/*
 * task.h
 *		Running a range here.
 */
#ifndef FANOUT_SPLIT_TASK_H
#define FANOUT_SPLIT_TASK_H

#include "ranges/range.h"

extern void adopt_time(TimestampTz time);
extern int64 run_rewritten(const Recipe *recipe, const Range *range,
						   Snapshot snapshot, bool *side_effects);

#endif
