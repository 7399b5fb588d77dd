/*
 * outcome.h
 *		What becomes of a task after an attempt.
 */
#ifndef FANOUT_OUTCOME_H
#define FANOUT_OUTCOME_H

#include "engine/shared.h"

#define OUTCOME_TIMED_OUT "the task was stopped by its timeout"

extern void outcome_succeed(Worker *me, const Job *job, Task *task,
							bool has_children);
extern void outcome_fail(Worker *me, const Job *job, Task *task,
						 const Failure *failure);
extern void outcome_release_due(const Job *job);

#endif
