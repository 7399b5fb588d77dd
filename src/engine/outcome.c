/*
 * outcome.c
 *		What becomes of a task after an attempt.
 *
 * The caller is a worker, in a transaction that has deleted or locked the
 * task's row.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"

#include "engine/blame.h"
#include "engine/crew.h"
#include "engine/dispatch.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/outcome.h"
#include "engine/transaction.h"
#include "engine/wakeup.h"
#include "errcodes.h"
#include "store/history.h"

constexpr int RETRY_DELAY_MS = 250;
constexpr int MAX_RETRY_DELAY_MS = 10 * 60 * 1000;

constexpr int MAX_SETBACKS = 10;
constexpr int SETBACK_DELAY_MS = 10;
constexpr int MAX_SETBACK_DELAY_MS = 500;

/* So long, a server that cannot be reached only delays a job. */
constexpr int64 MAX_OUTAGE = 15 * USECS_PER_MINUTE;
constexpr int MIN_OUTAGE_DELAY_MS = 100;
constexpr int MAX_OUTAGE_DELAY_MS = 5000;

constexpr int MAX_CRASHES = 4;
constexpr int MAX_STREAK = 100;
constexpr int RELEASE_BATCH = 1000;

/* In each lane of a job that may run for ever */
constexpr int KEPT_HISTORY = 10000;

/* As of our last commit and what we have appended since; job 0: unknown. */
static Lane lane;

static void
lane_on_xact(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		lane.job = 0;
}

/* Would the tasks that are queued push this one out of the history at once? */
static bool
is_short_lived(const JobSlot *slot, const Task *task)
{
	return !task->notices &&
		   task->finished_at - task->started_at < BRIEF_TASK_MICROSECONDS &&
		   slot->queued > (int64) (KEPT_HISTORY + RING_SIZE) * slot->nworkers;
}

static void
outcome_record_success(Worker *me, const Job *job, Task *task)
{
	pg_atomic_uint32 *streak = &me->slot->crew->streak;
	bool endless = kind_of(job)->endless;
	static bool registered;

	if (!registered)
		RegisterXactCallback(lane_on_xact, nullptr);
	registered = true;
	if (!lane.job)
		history_open(&lane, job->id, me->lane);

	task_delete(job, task);
	history_append(&lane, task, !endless || !is_short_lived(me->slot, task));
	if (endless)
		history_trim(&lane, KEPT_HISTORY);
	if (me->slot->outage_since)
		me->slot->outage_since = 0;
	if (pg_atomic_read_u32(streak) != 0)
		pg_atomic_write_u32(streak, 0);
}

/* Why the job should stop after one more failure, or NULL. */
static char *
reason_to_stop(JobSlot *slot, const Job *job)
{
	uint32 streak = pg_atomic_add_fetch_u32(&slot->crew->streak, 1);
	int64 failures;

	shared_lock();
	failures = ++slot->failures;
	shared_wake_waiters(slot);
	shared_unlock();

	if (job->max_failures != NO_COUNT)
		return failures > job->max_failures
				   ? psprintf("The job was stopped early: max_failures "
							  "is " INT64_FORMAT ".",
							  job->max_failures)
				   : nullptr;
	if (streak >= MAX_STREAK && !job_is_open(job) && !kind_of(job)->eager)
		return psprintf("The job was stopped early, after %d failures in a "
						"row.  Set max_failures to allow more.",
						MAX_STREAK);
	return nullptr;
}

static void
outcome_record_failure(Worker *me, const Job *job, Task *task)
{
	char *reason = reason_to_stop(me->slot, job);

	ereport(LOG_SERVER_ONLY, errcode(task->failure.code),
			errmsg("pg_fanout job " INT64_FORMAT ": task " INT64_FORMAT
				   " failed: %s",
				   job->id, task->id, task->failure.message),
			errhidestmt(true));
	if (task->stops_job)
		reason = "The job was stopped.";
	if (reason)
		lifecycle_stop_early(job->id, reason);
}

static void
outcome_conclude(Worker *me, const Job *job, Task *task, TaskState state)
{
	const Kind *kind = kind_of(job);

	task->state = (char) state;
	task->stops_job = false;
	task->finished_at = GetCurrentTimestamp();
	if (kind->conclude)
		kind->conclude(job, task);

	if (task->state == TASK_SUCCEEDED)
	{
		outcome_record_success(me, job, task);
		return;
	}
	task_save(job, task);
	if (task->state == TASK_FAILED)
		outcome_record_failure(me, job, task);
}

/* A task's rows are those of its children, if it has any. */
static void
outcome_follow_children(Worker *me, const Job *job, Task *task)
{
	List *children = job_list_children(job->id, task->id);
	ListCell *cell;

	if (children)
		task->rows = 0;
	foreach (cell, children)
	{
		Job *child = lfirst(cell);

		if (child->state != JOB_SUCCEEDED && child->state != JOB_DROPPED)
		{
			task->ran = true;
			task->failure = blame_job(child);
			outcome_conclude(me, job, task, TASK_FAILED);
			return;
		}
		task->rows += history_tally(child->id).rows;
	}
	outcome_conclude(me, job, task, TASK_SUCCEEDED);
}

/* The task's statement has succeeded, now or before its children ran. */
void
outcome_succeed(Worker *me, const Job *job, Task *task, bool has_children)
{
	if (!has_children)
		outcome_conclude(me, job, task, TASK_SUCCEEDED);
	else if (!job_find_unfinished_child(job->id, task->id))
		outcome_follow_children(me, job, task);
	else if (task->state != TASK_WAITING)
	{
		task->state = TASK_WAITING;
		task->failure = (Failure){};
		task_save(job, task);
	}
}

/* Might the same attempt succeed, for no change but a little time? */
static bool
is_setback(int code)
{
	switch (code)
	{
		case ERRCODE_T_R_DEADLOCK_DETECTED:
		case ERRCODE_T_R_SERIALIZATION_FAILURE:
		case ERRCODE_FANOUT_INTERRUPTED:
		case ERRCODE_TOO_MANY_CONNECTIONS:
		case ERRCODE_ADMIN_SHUTDOWN: /* of a remote server, these three */
		case ERRCODE_CRASH_SHUTDOWN:
		case ERRCODE_CANNOT_CONNECT_NOW:
			return true;
		default:
			return ERRCODE_TO_CATEGORY(code) == ERRCODE_CONNECTION_EXCEPTION;
	}
}

/* Might waiting longer help, too? */
bool
outcome_may_pass(int code)
{
	switch (ERRCODE_TO_CATEGORY(code))
	{
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
			return true;
		default:
			return code == ERRCODE_LOCK_NOT_AVAILABLE || is_setback(code);
	}
}

/*
 * If a remote server refuses us while others of the crew are at work, it may
 * have no more connections.  Then we leave, and the task is not to blame.
 */
static bool
crew_is_too_large(Worker *me)
{
	JobSlot *slot = me->slot;
	bool too_large;

	shared_lock();
	too_large = slot->busy > 1;
	if (too_large)
	{
		crew_set_state(me, WORKER_IDLE);
		me->dismissed = true;
		climb_back_off(&slot->crew->climb, slot->busy);
	}
	shared_unlock();
	return too_large;
}

/* Doubles with each try, and is spread so that rivals do not meet again. */
static int64
delay_ms(int first, int longest, int tries)
{
	int64 delay = Min((int64) first << Min(tries - 1, 30), longest);

	return delay + (int64) pg_prng_uint64_range(&pg_global_prng_state, 0,
												(uint64) delay / 4);
}

/*
 * Returns the delay before the next attempt, or -1 if the outage is too long.  If
 * all tasks need that server, the others wait as well, and need no worker.
 */
static int64
outage_delay(Worker *me, const Job *job, const Failure *failure)
{
	JobSlot *slot = me->slot;
	TimestampTz now = GetCurrentTimestamp();
	int64 lasted;
	int64 delay;

	shared_lock();
	if (!slot->outage_since)
		slot->outage_since = now;
	lasted = now - slot->outage_since;
	delay = Min(Max(lasted / 4000, MIN_OUTAGE_DELAY_MS), MAX_OUTAGE_DELAY_MS);
	note_set(&slot->note, failure->code, failure->message);
	if (job->server && lasted < MAX_OUTAGE && !kind_of(job)->hold)
	{
		slot->retry_at = TimestampTzPlusMilliseconds(now, delay);
		crew_set_state(me, WORKER_IDLE);
		me->dismissed = true;
	}
	shared_unlock();
	return lasted < MAX_OUTAGE ? delay : -1;
}

/* Counts the failure.  Returns the delay before the next attempt, or -1. */
static int64
outcome_count(Worker *me, const Job *job, Task *task, Ending ending)
{
	Policy policy = kind_policy(job, task);
	int code = task->failure.code;
	bool refused = is_outage(code);
	int64 delay;
	bool repeatable = policy.atomic || (refused && ending == ENDED_CLEANLY);

	if (ending == ENDED_IN_CRASH && ++task->crashes >= MAX_CRASHES)
	{
		task->failure.message = psprintf(
			"the task was set aside after it crashed the server %d times",
			task->crashes);
		return -1;
	}
	if (ending == ENDED_IN_CRASH && repeatable)
		return 0;
	if (ending == ENDED_IN_CRASH)
		task->failure =
			(Failure){.code = ERRCODE_FANOUT_INTERRUPTED,
					  .message =
						  "the task was interrupted: its process crashed"};

	/* postgres_fdw does not say why it could not connect. */
	if (refused && (code == ERRCODE_TOO_MANY_CONNECTIONS || !job->uuid) &&
		crew_is_too_large(me) && repeatable)
		return 0;
	if (refused && repeatable && job->uuid &&
		(delay = outage_delay(me, job, &task->failure)) >= 0)
		return delay;
	if (repeatable && is_setback(code) && task->setbacks < MAX_SETBACKS)
		return delay_ms(SETBACK_DELAY_MS, MAX_SETBACK_DELAY_MS,
						++task->setbacks);
	if (++task->errors <= policy.retries)
		return delay_ms(RETRY_DELAY_MS, MAX_RETRY_DELAY_MS, task->errors);
	return -1;
}

void
outcome_fail(Worker *me, const Job *job, Task *task, const Failure *failure,
			 Ending ending)
{
	int64 delay;

	task->failure = *failure;
	delay = outcome_count(me, job, task, ending);
	if (delay < 0)
	{
		outcome_conclude(me, job, task, TASK_FAILED);
		return;
	}

	task->state = TASK_DELAYED;
	task->due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay);
	task_save(job, task);
	wakeup_at(job, task->due);
}

static bool
release_if_due(const Job *job, Task *task, void *arg)
{
	int *budget = arg;

	if (task->due > GetCurrentStatementStartTimestamp() || (*budget)-- == 0)
	{
		wakeup_at(job, task->due);
		return false;
	}
	if (task_is_pinned(job, task))
		wakeup_at(job,
				  TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DEFER_MS));
	else if (task_lock(job, task->id, task) && task->state == TASK_DELAYED)
	{
		task->state = TASK_READY;
		task->due = 0;
		task_save(job, task);
		wakeup_tasks(job, task->id, task->id);
	}
	return true;
}

/* Makes delayed tasks ready, in a transaction of its own, and sets the timer. */
void
outcome_release_due(const Job *job)
{
	int budget = RELEASE_BATCH;

	transaction_begin();
	task_visit(job, TASK_DELAYED, release_if_due, &budget);
	transaction_commit();
}
