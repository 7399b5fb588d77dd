/*
 * outcome.h
 *		What becomes of a task after an attempt.
 */
#ifndef FANOUT_OUTCOME_H
#define FANOUT_OUTCOME_H

#include "engine/shared.h"

#define OUTCOME_TIMED_OUT "the task was stopped by its timeout"

/* How a failed attempt ended. */
typedef enum Ending
{
	ENDED_CLEANLY, /* with an error, and having committed nothing */
	ENDED_UNCLEANLY,
	ENDED_IN_CRASH
} Ending;

extern void outcome_succeed(Worker *me, const Job *job, Task *task,
							bool has_children);
extern void outcome_fail(Worker *me, const Job *job, Task *task,
						 const Failure *failure, Ending ending);
extern bool outcome_may_pass(int code);
extern void outcome_release_due(const Job *job);

#endif
