/*
 * attempt.c
 *		One try at one task.
 *
 * An atomic attempt deletes the task's row and then does the work, in one
 * transaction: the row is gone if and only if the work is done.  One that is not
 * atomic first commits a start mark, so that an interruption can be told from a
 * task that never began.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/async.h"
#include "commands/prepare.h"
#include "commands/sequence.h"
#include "commands/trigger.h"
#include "jit/jit.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "tcop/tcopprot.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"

#include "engine/attempt.h"
#include "engine/casualty.h"
#include "engine/dispatch.h"
#include "engine/guard.h"
#include "engine/lifecycle.h"
#include "engine/notice.h"
#include "engine/outcome.h"
#include "engine/statement.h"
#include "engine/stop.h"
#include "engine/transaction.h"
#include "errcodes.h"

/* For each part of an error */
constexpr int MAX_ERROR_BYTES = 8000;

Attempt *current_attempt;

static void
attempt_mark(Worker *worker, int64 task)
{
	worker->running = task;
	casualty_mark(worker, task);
}

/*
 * Nothing that a task left in the session reaches the next.  This is DISCARD ALL,
 * except that functions keep their plans, as they would in a loop.
 */
static void
session_reset(void)
{
	transaction_begin();
	PortalHashTableDeleteAll();
	SetPGVariable("session_authorization", NIL, false);
	ResetAllOptions();
	DropAllPreparedStatements();
	Async_UnlistenAll();
	LockReleaseAll(USER_LOCKMETHOD, true);
	ResetTempTableNamespace();
	ResetSequenceCaches();
	transaction_commit();
}

/* Those of the last attempt, and of its follow-ups. */
static void
attempt_keep_notices(Task *task)
{
	ArrayType *notices = notice_collect();

	if (!task->phase || !task->notices)
		task->notices = notices;
	else if (notices)
		task->notices = DatumGetArrayTypeP(
			DirectFunctionCall2(array_cat, PointerGetDatum(task->notices),
								PointerGetDatum(notices)));
}

/* In a transaction, with the task's row deleted or locked. */
static void
attempt_succeed(Attempt *attempt)
{
	if (attempt->usage->tasks > 0)
		attempt->usage->rows = attempt->task.rows;
	attempt_keep_notices(&attempt->task);
	outcome_succeed(attempt->worker, attempt->load->job, &attempt->task,
					attempt->has_children);
}

static void
attempt_run_atomic(Attempt *attempt, const Kind *kind)
{
	int nest_level = NewGUCNestLevel();
	bool soiled;

	attempt->task.rows =
		kind->run(attempt->load->job, &attempt->task, &attempt->policy);

	/* These are the task's code too, and may depend on what it has SET. */
	AfterTriggerFireDeferred();
	AtEOXact_GUC(false, nest_level);
	stop_check();

	soiled = statement_ran_utility() ||
			 (MyXactFlags & XACT_FLAGS_ACCESSEDTEMPNAMESPACE);
	attempt_succeed(attempt);
	transaction_commit();
	attempt_mark(attempt->worker, 0);
	stop_disable();

	if (soiled)
		session_reset();
}

static void
attempt_run_loose(Attempt *attempt, const Kind *kind)
{
	const Job *job = attempt->load->job;
	Task *task = &attempt->task;
	int64 rows;

	transaction_start();
	rows = kind->run(job, task, &attempt->policy);
	if (IsTransactionBlock())
		statement_refuse_open_block();
	transaction_commit();

	/* The work is committed, so it is too late to stop it. */
	stop_disable();
	session_reset();

	transaction_begin();
	transaction_make_durable();
	if (task_lock(job, task->id, task))
	{
		task->rows = rows;
		attempt->has_children |= task->attempts > 1 && !task->phase;
		attempt_succeed(attempt);
	}
	transaction_commit();
	attempt_mark(attempt->worker, 0);
}

/* What PostgresMain does after an error.  Returns the error. */
ErrorData *
attempt_recover(MemoryContext context)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	debug_query_string = nullptr;

	/* Still stoppable: a rollback can hang on a remote server. */
	AbortOutOfAnyTransaction();
	PortalErrorCleanup();
	jit_reset_after_error();
	stop_disable();
	RESUME_INTERRUPTS();

	MemoryContextSwitchTo(context);
	return error;
}

static char *
clip(char *text)
{
	if (text)
		text[pg_mbcliplen(text, (int) strlen(text), MAX_ERROR_BYTES)] = '\0';
	return text;
}

static Failure
failure_from_error(const ErrorData *error, const Policy *policy)
{
	Failure failure = {error->sqlerrcode, clip(error->message),
					   clip(error->detail), clip(error->hint),
					   clip(error->context)};

	if (stop_reason() == STOP_TIMEOUT)
		failure = (Failure){.code = ERRCODE_QUERY_CANCELED,
							.message = OUTCOME_TIMED_OUT,
							.context = error->context};
	else if (policy->atomic && statement_wanted_to_commit(failure.code))
		failure.hint = STATEMENT_ATOMIC_HINT;
	else if (failure.code == 0)
		failure.code = ERRCODE_RAISE_EXCEPTION;
	return failure;
}

static void
attempt_fail(Attempt *attempt, const ErrorData *error)
{
	const Job *job = attempt->load->job;
	Failure failure = failure_from_error(error, &attempt->policy);
	Task *task = &attempt->task;
	Task tried = *task;
	Ending ending = guard_saw_commit() ? ENDED_UNCLEANLY : ENDED_CLEANLY;
	bool stops = failure.code == ERRCODE_FANOUT_JOB_STOPS;

	session_reset();
	transaction_begin();
	if (stops)
		lifecycle_refuse(job->id, &failure);
	if (task_lock(job, task->id, task) && task_needs_worker(task->state))
	{
		/* An attempt that was called off does not count. */
		if (stop_reason() != STOP_CANCEL && !stops)
		{
			task->attempts = tried.attempts;
			task->started_at = tried.started_at;
			attempt_keep_notices(task);
			outcome_fail(attempt->worker, job, task, &failure, ending);
		}
		else if (task->state == TASK_STARTED)
		{
			task->state = TASK_READY;
			task_save(job, task);
		}
	}

	/* By the time that the failure shows, the task can be retried. */
	attempt_mark(attempt->worker, 0);
	transaction_commit();
}

static void
attempt_execute(Attempt *attempt)
{
	const Kind *kind = kind_of(attempt->load->job);
	ErrorData *volatile error = nullptr;

	attempt->worker->since = GetCurrentStatementStartTimestamp();
	attempt_mark(attempt->worker, attempt->task.id);
	notice_reset();
	guard_begin(attempt->load->root, attempt->policy.atomic);
	current_attempt = attempt;
	attempt->usage->tasks = !attempt->task.phase;

	PG_TRY();
	{
		stop_enable(attempt->policy.timeout);
		if (attempt->policy.atomic)
			attempt_run_atomic(attempt, kind);
		else
			attempt_run_loose(attempt, kind);
	}
	PG_CATCH();
	{
		/* Once the task is marked done, an error is not the task's. */
		if (!attempt->worker->running)
			PG_RE_THROW();
		error = attempt_recover(attempt->context);
	}
	PG_END_TRY();

	current_attempt = nullptr;
	guard_end();
	if (error)
		attempt_fail(attempt, error);
}

/* A task that waits for its children, or whose last attempt vanished. */
static void
attempt_review(Attempt *attempt, const Failure *casualty)
{
	static const Failure unknown =
		{.code = ERRCODE_FANOUT_INTERRUPTED,
		 .message = "the task was interrupted: the server stopped"};
	const Job *job = attempt->load->job;
	Task *task = &attempt->task;

	transaction_begin();
	if (task_lock(job, task->id, task))
	{
		if (task->state == TASK_WAITING)
			outcome_succeed(attempt->worker, job, task, true);
		else if (task->state == TASK_STARTED ||
				 (task->state == TASK_READY && casualty->code))
		{
			casualty_count_attempt(job, task);
			transaction_make_durable();
			outcome_fail(attempt->worker, job, task,
						 casualty->code ? casualty : &unknown,
						 casualty->code == ERRCODE_FANOUT_CRASHED
							 ? ENDED_IN_CRASH
							 : ENDED_UNCLEANLY);
		}
	}
	transaction_commit();
}

/* Takes the task for ourselves, unless someone has just changed it. */
static bool
attempt_claim(Attempt *attempt)
{
	const Job *job = attempt->load->job;
	Task *task = &attempt->task;

	if (!attempt->policy.atomic)
	{
		transaction_commit();
		transaction_begin();
		if (!task_lock(job, task->id, task) || task->state != TASK_READY)
			return false;
	}

	if (!task->phase)
	{
		task->attempts++;
		task->started_at = GetCurrentStatementStartTimestamp();
	}
	task->finished_at = 0;
	if (attempt->policy.atomic)
		return task_delete(job, task);

	task->state = TASK_STARTED;
	task_save(job, task);
	transaction_make_durable();
	transaction_commit();
	return true;
}

/* Starts the transaction in which an atomic task will run. */
static bool
attempt_read(Attempt *attempt, const Ticket *ticket)
{
	transaction_start();
	if (task_fetch(attempt->load->job, ticket, &attempt->task))
		return true;
	PushActiveSnapshot(store_snapshot());
	return task_find(attempt->load->job, ticket->id, &attempt->task);
}

/* Returns false if the task may not run yet. */
static bool
attempt_try(Attempt *attempt, const Kind *kind)
{
	const Job *job = attempt->load->job;
	bool admitted;

	if (task_is_pinned(job, &attempt->task))
	{
		transaction_commit();
		dispatch_defer(attempt->worker, attempt->task.id);
		return false;
	}

	attempt->policy = kind_policy(job, &attempt->task);
	admitted = !kind->admit || kind->admit(job, &attempt->task);
	if (admitted && attempt_claim(attempt))
	{
		if (ActiveSnapshotSet())
			PopActiveSnapshot();
		attempt_execute(attempt);
	}
	else
		transaction_commit();

	if (admitted && attempt->task.chain)
		LockReleaseAll(USER_LOCKMETHOD, true);
	return admitted;
}

/*
 * Does whatever the task needs.  Returns false if it must be looked at again,
 * and then updates the ticket.
 */
bool
attempt_run(Worker *me, const Load *load, Ticket *ticket, Usage *usage)
{
	const Kind *kind = kind_of(load->job);
	Attempt attempt = {.worker = me,
					   .load = load,
					   .usage = usage,
					   .context = CurrentMemoryContext};
	Task *task = &attempt.task;
	Failure casualty = {};
	bool lost = casualty_take(me->slot, ticket->id, &casualty);

	if (!attempt_read(&attempt, ticket) || !task_needs_worker(task->state))
	{
		transaction_commit();
		return true;
	}

	if (lost || task->state != TASK_READY)
	{
		transaction_commit();
		attempt_review(&attempt, &casualty);
	}
	else if (!attempt_try(&attempt, kind))
		return true;

	if (task->state == TASK_SUCCEEDED && task->chain && kind->follower)
	{
		int64 follower;

		transaction_start();
		follower = kind->follower(load->job, task);
		transaction_commit();
		if (follower)
			dispatch_offer(me, follower);
	}
	me->weight = task->weight;
	me->brisk = task->state == TASK_SUCCEEDED && !load->governed &&
				me->slot->nworkers > 1 &&
				task->finished_at - task->started_at < BRIEF_TASK_MICROSECONDS;
	ticket->tid = task->tid;
	return task->state != TASK_READY;
}
