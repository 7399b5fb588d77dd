/*
 * kind.h
 *		What the engine asks of a kind of job.
 *
 * A kind makes tasks, with the functions in submit.h, and runs them.  It knows
 * nothing of shared memory, or of which process runs what.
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

/* One call of fanout.wait. */
typedef struct KindWait
{
	TimestampTz start;
	bool will_raise;
	int64 horizon; /* for the kind to remember something by; starts as 0 */
	Failure failure;
} KindWait;

/* Only "run" is required. */
typedef struct Kind
{
	const char *name; /* users see it up to any "/" */

	/* Is a second job with the same fingerprint a mistake? */
	bool once;

	/*
	 * Is each task a thing of its own?  Then all that are ready start at once,
	 * without measuring, and a run of failures says nothing about the rest.
	 */
	bool eager;

	/* Does its history need trimming, since it may run for ever? */
	bool endless;

	/* Are pause_when and max_lag for each of its children to check for itself? */
	bool passes_checks;

	/* The most workers that measuring may give it; 0: no limit. */
	int most_workers;

	/* Changes the policy for one task. */
	void (*policy)(const Job *job, const Task *task, Policy *policy);

	/*
	 * May a ready task run now?  One that is passed over must be offered again,
	 * by "follower" or by a wakeup.  For a chained task it may take an advisory
 * session lock, which is released when the attempt is over.
	 */
	bool (*admit)(const Job *job, const Task *task);

	/*
	 * Does the work, and returns the number of rows.  It is called in a
	 * transaction and returns in one: the same, if the policy is atomic.
	 */
	int64 (*run)(const Job *job, Task *task, const Policy *policy);

	/*
	 * The task has just become succeeded, failed or skipped, in this
	 * transaction.  The kind may release other tasks, or give this one another
	 * state.  A skipped task has a finished_at if it had failed before.
	 */
	void (*conclude)(const Job *job, Task *task);

	/* Once a chained task's success is committed: one to offer again, or 0. */
	int64 (*follower)(const Job *job, const Task *task);

	/*
	 * Where tasks differ much in size: the weight of one that has yet to run, and
	 * of all the job's tasks together.  Progress then goes by these.
	 */
	double (*weigh)(const Job *job, const Task *task);
	double (*weigh_job)(const Job *job);
	bool weighs_bytes;

	/* How many tasks cannot run because others have failed. */
	int64 (*count_held)(const Job *job);

	/*
	 * For an open job, which has no end to wait for: is the wait over, and with
	 * what failure?
	 */
	bool (*wait)(const Job *job, KindWait *wait);

	/* The job, which is locked, is about to be resumed by name, or dropped. */
	void (*resume)(Job *job);
	void (*drop)(Job *job);

	/* The job may be behind an original, and is about to go on here.  It may refuse. */
	void (*adopt)(const Job *job);

	/*
	 * In a holder: takes snapshots elsewhere, and says whether it wants one here.
	 * Returns a message for the job's tasks.
	 */
	char *(*hold)(const Job *job, bool *here);

	/* For a job with a UUID that has ended, and is locked: removes what it does not need. */
	void (*tidy)(Job *job);

	/* In the keeper, when the workers of a dropped job have gone. */
	void (*purge)(Job *job);

	/* In the keeper, as it prunes: removes what nobody can use any more. */
	void (*prune)(void);

	/*
	 * Before and after the failed tasks of a locked job are made ready again:
	 * all of them, unless "only" names one.  "named" is the "steps" of
	 * fanout.resume, or NULL.
	 */
	void (*revise)(Job *job, int64 only, ArrayType *named);
	void (*retried)(Job *job);

	/* Returns false if the setting is not the kind's own. */
	bool (*configure)(Job *job, const char *setting, const char *value);
} Kind;

extern void kind_register(const Kind *kind);
extern const Kind *kind_of(const Job *job);
extern void kind_prune_all(void);
extern void *kind_cache(const Job *job, void *(*load)(const Job *job));
extern Policy kind_policy(const Job *job, const Task *task);

#endif
