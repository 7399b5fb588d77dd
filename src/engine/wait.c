/*
 * wait.c
 *		The procedure fanout.wait.
 *
 * Where it may, it commits before each sleep.  The job can then start, and the
 * caller holds neither locks nor a snapshot while it waits.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "storage/ipc.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "engine/activity.h"
#include "engine/arg.h"
#include "engine/blame.h"
#include "engine/configure.h"
#include "engine/engine.h"
#include "engine/kind.h"
#include "engine/process.h"
#include "engine/progress.h"
#include "engine/shared.h"
#include "engine/transaction.h"
#include "engine/waiter.h"
#include "engine/wakeup.h"
#include "errcodes.h"

constexpr int FIRST_CHECK_MS = 200;
constexpr int CHECK_MS = 1000;
constexpr int MAX_POLL_MS = 100;

/* Reports come further apart as the wait grows long. */
constexpr int REPORT_MS = 5000;
constexpr int REPORTS_BEFORE_SLOWER = 12;

typedef struct Wait
{
	int64 job;
	bool may_commit;
	TimestampTz deadline;
	TimestampTz next_check;
	TimestampTz next_report;
	bool polls;	   /* nobody will wake us when the wait is over */
	KindWait call; /* with the failure, if the answer is not success */
} Wait;

static void
wait_report(Wait *wait, const Job *job, TimestampTz now)
{
	Progress progress = progress_read(job);
	int64 done = progress.tasks - progress.pending;
	int64 pause_ms = (now - wait->call.start) / 1000 / REPORTS_BEFORE_SLOWER;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfo(&text,
					 INT64_FORMAT " of " INT64_FORMAT " tasks done (%d%%)",
					 done, progress.tasks, (int) progress.percent);
	if (progress.failed > 0)
		appendStringInfo(&text, ", " INT64_FORMAT " failed", progress.failed);
	appendStringInfo(&text, ", %d worker%s", progress.workers,
					 progress.workers == 1 ? "" : "s");
	if (progress.eta != NO_COUNT)
	{
		int64 seconds = progress.eta / USECS_PER_SEC + 1;

		appendStringInfo(&text, ", about " INT64_FORMAT ":%02d:%02d left",
						 seconds / SECS_PER_HOUR,
						 (int) (seconds / SECS_PER_MINUTE % MINS_PER_HOUR),
						 (int) (seconds % SECS_PER_MINUTE));
	}
	if (progress.waiting_for)
		appendStringInfo(&text, ", waiting for %s", progress.waiting_for);

	ereport(NOTICE, errmsg("job " INT64_FORMAT ": %s", job->id, text.data));
	wait->next_report =
		TimestampTzPlusMilliseconds(now, Max(REPORT_MS, pause_ms));
}

/* Returns whether the wait is over. */
static bool
wait_look(Wait *wait, TimestampTz now)
{
	Job *job = job_require_own(job_find(wait->job), wait->job);

	if (job->state == JOB_SUCCEEDED)
		return true;

	/* After an end, nothing of the job's is still running when we return. */
	if (job->state == JOB_PAUSED
			? !waiter_is_parent(job)
			: !job_is_active(job) && activity_is_quiet(job))
	{
		wait->call.failure = blame_job(job);
		if (!wait->call.failure.hint)
			wait->call.failure.hint =
				psprintf("fanout.resume(" INT64_FORMAT
						 ") runs what has not succeeded.%s",
						 job->id,
						 job->state == JOB_FAILED
							 ? "  fanout.tasks has each error."
							 : "");
		return true;
	}
	if (job_is_active(job))
		waiter_claim_slot(job);

	wait->polls = job_is_open(job) && job_is_active(job);
	if (wait->polls && kind_of(job)->wait(job, &wait->call))
	{
		transaction_flush();
		return true;
	}
	if (now >= wait->deadline)
	{
		wait->call.failure = (Failure){
			.code = ERRCODE_FANOUT_WAIT_TIMEOUT,
			.message = psprintf("timeout while waiting for job " INT64_FORMAT,
								job->id),
			.hint = "The job is still running.  Wait again, or cancel it."};
		return true;
	}
	if (now >= wait->next_report)
		wait_report(wait, job, now);
	return false;
}

static TimestampTz
wait_next_look(const Wait *wait, TimestampTz now)
{
	TimestampTz next = Min(wait->deadline, wait->next_check);
	int64 poll_ms = Min((now - wait->call.start) / 1000 / 10 + 1, MAX_POLL_MS);

	return wait->polls ? Min(next, TimestampTzPlusMilliseconds(now, poll_ms))
					   : next;
}

static void
wait_loop(Wait *wait)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout wait",
							  ALLOCSET_DEFAULT_SIZES);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		bool over;

		MemoryContextSwitchTo(scratch);
		MemoryContextReset(scratch);

		PushActiveSnapshot(GetTransactionSnapshot());
		over = wait_look(wait, now);
		PopActiveSnapshot();
		if (wait->may_commit)
			SPI_commit();
		if (over)
			break;

		if (now >= wait->next_check)
		{
			waiter_check_deadlock();
			wait->next_check = TimestampTzPlusMilliseconds(now, CHECK_MS);
		}
		process_sleep_until(wait_next_look(wait, now));
	}
	waiter_resume_task();
}

/* Ctrl-C ends the wait and not the job, which the error should say. */
static void
wait_explain_cancel(void *arg)
{
	if (geterrcode() == ERRCODE_QUERY_CANCELED)
		errhint("Job " INT64_FORMAT
				" is still running.  Wait again, or stop it "
				"with fanout.cancel(" INT64_FORMAT ").",
				*(int64 *) arg, *(int64 *) arg);
}

static void
wait_run(Wait *wait)
{
	ErrorContextCallback callback = {error_context_stack, wait_explain_cancel,
									 &wait->job};

	waiter_enter(wait->job);
	PG_ENSURE_ERROR_CLEANUP(waiter_leave, 0);
	{
		error_context_stack = &callback;
		wait_loop(wait);
		error_context_stack = callback.previous;
	}
	PG_END_ENSURE_ERROR_CLEANUP(waiter_leave, 0);
	waiter_leave(0, 0);
}

/* Has this transaction changed the job, or one of its descendants? */
static bool
family_is_pending(int64 id)
{
	ListCell *cell;

	foreach (cell, wakeup_list_pending())
	{
		Job *job = job_find(*(int64 *) lfirst(cell));

		while (job && job->id != id)
			job = job_find_parent(job);
		if (job)
			return true;
	}
	return false;
}

static void
refuse_uncommitted(int64 job)
{
	ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
			errmsg("cannot wait for job " INT64_FORMAT
				   " before this transaction commits",
				   job),
			errdetail(
				"Workers cannot see what this transaction has done to the "
				"job, and fanout.wait cannot commit here."),
			errhint(
				"A procedure cannot commit inside BEGIN (turn on your driver's "
				"autocommit), an EXCEPTION block, EXECUTE, a string of several "
				"statements, a function, an atomic task, or a procedure with "
				"SECURITY DEFINER or a SET clause.  Submit inside, and wait "
				"outside."));
}

static void
failure_raise(const Failure *failure)
{
	ereport(ERROR, errcode(failure->code),
			errmsg_internal("%s", failure->message),
			failure->detail ? errdetail_internal("%s", failure->detail) : 0,
			failure->hint ? errhint("%s", failure->hint) : 0,
			failure->context ? errcontext("%s", failure->context) : 0);
}

PG_FUNCTION_INFO_V1(fanout_wait);
Datum
fanout_wait(PG_FUNCTION_ARGS)
{
	CallContext *call = (CallContext *) fcinfo->context;
	Wait wait = {.call.start = GetCurrentTimestamp(), .deadline = NEVER};

	engine_require_primary("fanout.wait()");
	wait.job = DatumGetInt64(arg_required(fcinfo, 0, "job"));
	wait.call.will_raise = DatumGetBool(arg_required(fcinfo, 2, "raise_error"));
	if (!PG_ARGISNULL(1))
		wait.deadline =
			wait.call.start + configure_interval(PG_GETARG_DATUM(1));
	if (wait.deadline < wait.call.start)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("timeout must not be negative"));

	wait.may_commit =
		call && IsA(call, CallContext) && !call->atomic && !IsSubTransaction();
	wait.next_check =
		TimestampTzPlusMilliseconds(wait.call.start, FIRST_CHECK_MS);
	wait.next_report = TimestampTzPlusMilliseconds(wait.call.start, REPORT_MS);

	SPI_connect_ext(wait.may_commit ? SPI_OPT_NONATOMIC : 0);
	if (!wait.may_commit && family_is_pending(wait.job))
		refuse_uncommitted(wait.job);

	job_require_own(job_find(wait.job), wait.job);
	if (wait.may_commit)
		SPI_commit();
	wait_run(&wait);
	if (wait.call.failure.code && wait.call.will_raise)
		failure_raise(&wait.call.failure);
	SPI_finish();
	PG_RETURN_VOID();
}
