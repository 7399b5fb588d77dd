/*
 * kind.h
 *		What the engine asks of a kind of job.
 *
 * A kind makes tasks, with the functions in submit.h, and runs them.  It knows
 * nothing of shared memory or processes.
 */
#ifndef FANOUT_KIND_H
#define FANOUT_KIND_H

#include "store/task.h"

/* How a task is attempted.  The job's settings are the default. */
typedef struct Policy
{
	bool atomic;
	int retries;
	int64 timeout;
} Policy;

/* Only "run" is required. */
typedef struct Kind
{
	const char *name;

	/* Is a second job with the same fingerprint a mistake? */
	bool once;

	/* Should all ready tasks start at once, rather than after measuring? */
	bool eager;

	/* Changes the policy for one task. */
	void (*policy)(const Job *job, const Task *task, Policy *policy);

	/*
	 * Does the work, and returns the number of rows.  It is called in a
	 * transaction and returns in one: the same, if the policy is atomic.
	 */
	int64 (*run)(const Job *job, Task *task, const Policy *policy);

	/*
	 * The task has just become succeeded, failed or skipped, in this
	 * transaction.  The kind may release other tasks, or give this one another
	 * state.
	 */
	void (*conclude)(const Job *job, Task *task);
} Kind;

extern void kind_register(const Kind *kind);
extern const Kind *kind_of(const Job *job);
extern Policy kind_policy(const Job *job, const Task *task);

#endif
