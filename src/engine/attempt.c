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
#include "commands/discard.h"
#include "commands/trigger.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/portal.h"
#include "utils/snapmgr.h"

#include "engine/attempt.h"
#include "engine/casualty.h"
#include "engine/guard.h"
#include "engine/notice.h"
#include "engine/outcome.h"
#include "engine/statement.h"
#include "engine/stop.h"
#include "engine/transaction.h"
#include "errcodes.h"

Attempt *current_attempt;

static void
attempt_mark(Worker *worker, int64 task)
{
	worker->running = task;
	casualty_mark(worker, task);
}

/* Nothing that a task left in the session reaches the next. */
static void
session_reset(void)
{
	DiscardStmt discard = {.type = T_DiscardStmt, .target = DISCARD_ALL};

	transaction_begin();
	DiscardCommand(&discard, true);
	transaction_commit();
}

/* In a transaction, with the task's row deleted or locked. */
static void
attempt_succeed(Attempt *attempt)
{
	attempt->task.notices = notice_collect();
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
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg(
					"the task began a transaction block and did not end it"));
	transaction_commit();

	/* The work is committed, so it is too late to stop it. */
	stop_disable();
	session_reset();

	transaction_begin();
	transaction_make_durable();
	if (task_lock(job, task->id, task))
	{
		task->rows = rows;
		attempt->has_children |= task->attempts > 1;
		attempt_succeed(attempt);
	}
	transaction_commit();
	attempt_mark(attempt->worker, 0);
}

/* What PostgresMain does after an error.  Returns the error. */
static ErrorData *
attempt_recover(MemoryContext context)
{
	ErrorData *error;

	HOLD_INTERRUPTS();
	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();
	debug_query_string = NULL;

	/* Still stoppable: a rollback can hang on a remote server. */
	AbortOutOfAnyTransaction();
	PortalErrorCleanup();
	jit_reset_after_error();
	stop_disable();
	RESUME_INTERRUPTS();

	MemoryContextSwitchTo(context);
	return error;
}

static Failure
failure_from_error(const ErrorData *error, const Policy *policy)
{
	Failure failure = {error->sqlerrcode, error->message, error->detail,
					   error->hint, error->context};

	if (stop_reason() == STOP_TIMEOUT)
		failure = (Failure){.code = ERRCODE_QUERY_CANCELED,
							.message = OUTCOME_TIMED_OUT,
							.context = error->context};
	else if (policy->atomic &&
			 (failure.code == ERRCODE_INVALID_TRANSACTION_TERMINATION ||
			  failure.code == ERRCODE_ACTIVE_SQL_TRANSACTION))
		failure.hint = STATEMENT_ATOMIC_HINT;
	else if (failure.code == 0)
		failure.code = ERRCODE_RAISE_EXCEPTION;
	return failure;
}

/* Returns false if the attempt was called off, and is not to count. */
static bool
attempt_fail(Attempt *attempt, const ErrorData *error)
{
	const Job *job = attempt->load->job;
	Failure failure = failure_from_error(error, &attempt->policy);
	bool counts = stop_reason() != STOP_CANCEL;
	Task task;

	session_reset();
	transaction_begin();
	if (task_lock(job, attempt->task.id, &task) &&
		task_needs_worker(task.state))
	{
		if (counts)
		{
			task.attempts = attempt->task.attempts;
			task.started_at = attempt->task.started_at;
			task.notices = notice_collect();
			outcome_fail(attempt->worker, job, &task, &failure);
		}
		else if (task.state == TASK_STARTED)
		{
			task.state = TASK_READY;
			task_save(job, &task);
		}
	}
	transaction_commit();
	attempt_mark(attempt->worker, 0);
	return counts;
}

static bool
attempt_execute(Attempt *attempt)
{
	const Kind *kind = kind_of(attempt->load->job);
	ErrorData *volatile error = NULL;

	attempt->worker->since = attempt->task.started_at;
	attempt_mark(attempt->worker, attempt->task.id);
	notice_reset();
	guard_begin(attempt->load->root, attempt->policy.atomic);
	current_attempt = attempt;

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

	current_attempt = NULL;
	guard_end();
	return error ? attempt_fail(attempt, error) : true;
}

/* A task that waits for its children, or whose last attempt vanished. */
static void
attempt_review(Worker *me, const Job *job, int64 id, const Failure *casualty)
{
	static const Failure unknown =
		{.code = ERRCODE_FANOUT_INTERRUPTED,
		 .message = "the task was interrupted: the server stopped"};
	Task task;

	transaction_begin();
	if (task_lock(job, id, &task))
	{
		if (task.state == TASK_WAITING)
			outcome_succeed(me, job, &task, true);
		else if (task.state == TASK_STARTED ||
				 (task.state == TASK_READY && casualty->code))
		{
			task.attempts += task.state == TASK_READY;
			transaction_make_durable();
			outcome_fail(me, job, &task, casualty->code ? casualty : &unknown);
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

	task->attempts++;
	task->started_at = GetCurrentStatementStartTimestamp();
	task->finished_at = 0;
	if (attempt->policy.atomic)
		return task_delete(job, task);

	task->state = TASK_STARTED;
	task_save(job, task);
	transaction_make_durable();
	transaction_commit();
	return true;
}

/*
 * Does whatever the task needs.  Returns false if it must be looked at again.
 */
bool
attempt_run(Worker *me, const Load *load, const Ticket *ticket)
{
	const Job *job = load->job;
	Attempt attempt = {.worker = me,
					   .load = load,
					   .context = CurrentMemoryContext};
	Failure casualty = {0};
	bool lost = casualty_take(me->slot, ticket->id, &casualty);
	bool found;

	transaction_start();
	found = task_fetch(job, ticket, &attempt.task);
	if (!found)
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		found = task_find(job, ticket->id, &attempt.task);
	}
	if (!found || lost || attempt.task.state != TASK_READY)
	{
		transaction_commit();
		if (found && task_needs_worker(attempt.task.state))
			attempt_review(me, job, ticket->id, &casualty);
		return true;
	}

	attempt.policy = kind_policy(job, &attempt.task);
	if (!attempt_claim(&attempt))
	{
		transaction_commit();
		return false;
	}
	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	return attempt_execute(&attempt);
}
