/*
 * wait.c
 *		Waiting for the requests that a queue has been given so far.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "engine/activity.h"
#include "engine/blame.h"
#include "kinds/queue/queue.h"

/* One look at the queue. */
typedef struct Look
{
	const Job *job;
	KindWait *wait;
	bool unfinished; /* a request that we wait for can still run */
	int64 held_by;	 /* a failed request that holds back one that we wait for */
	int64 unreported;
	int64 first_unreported;
} Look;

/*
 * Where wait cannot commit, its error rolls back the marks on the failures that
 * it reports.  So the session remembers its reports too.
 */
typedef struct Report
{
	Oid store;
	int64 job;
	int64 horizon;
	TimestampTz at;
} Report;

static List *reports;

static Report *
report_find(const Job *job)
{
	ListCell *cell;

	foreach (cell, reports)
	{
		Report *report = lfirst(cell);

		if (report->job == job->id && report->store == job_store())
			return report;
	}
	return nullptr;
}

static void
report_remember(const Job *job, int64 horizon)
{
	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
	Report *report = report_find(job);

	if (!report)
	{
		report = palloc(sizeof(Report));
		reports = lappend(reports, report);
	}
	*report = (Report){job_store(), job->id, horizon, GetCurrentTimestamp()};
	MemoryContextSwitchTo(outer);
}

/* Is it one of the requests that we wait for, and yet to run? */
static bool
is_awaited(const Look *look, const Task *task)
{
	return task->id <= look->wait->horizon && task->state != TASK_FAILED &&
		   (task->state != TASK_DELAYED || task->attempts > 0 ||
			task->due <= look->wait->start);
}

/* If the next is delayed or has failed, it gets a visit of its own. */
static bool
holds_back_awaited(const Look *look, const Task *task)
{
	Task next;

	return task->chain &&
		   task_find(look->job, task_id_after(look->job, task), &next) &&
		   is_awaited(look, &next);
}

static bool
note_unfinished(const Job *job, Task *task, void *arg)
{
	Look *look = arg;

	look->unfinished |=
		is_awaited(look, task) || holds_back_awaited(look, task);
	return !look->unfinished;
}

static bool
note_held(const Job *job, Task *task, void *arg)
{
	Look *look = arg;

	if (holds_back_awaited(look, task))
		look->held_by = task->id;
	return task->chain && !look->held_by;
}

/* At the requests that are not ready: workers have been through the others. */
static void
look_at_tables(void *arg)
{
	Look *look = arg;

	task_visit(look->job, TASK_WAITING, note_unfinished, look);
	task_visit(look->job, TASK_DELAYED, note_unfinished, look);
	task_visit(look->job, TASK_FAILED, note_held, look);
}

static bool
report_failure(const Job *job, Task *task, void *arg)
{
	Look *look = arg;
	Report *report = report_find(job);

	if (task->reported || task->id > look->wait->horizon)
		return true;

	if (!(report && task->id <= report->horizon &&
		  task->finished_at <= report->at) &&
		look->unreported++ == 0)
		look->first_unreported = task->id;

	if (!XactReadOnly && task_lock(job, task->id, task) &&
		task->state == TASK_FAILED)
	{
		task->reported = true;
		task_save(job, task);
	}
	return true;
}

static void
look_report(Look *look)
{
	const Job *job = look->job;
	Failure *failure = &look->wait->failure;
	Task first;

	task_visit(job, TASK_FAILED, report_failure, look);
	if (look->unreported > 0 &&
		task_find(job, look->first_unreported, &first) &&
		first.state == TASK_FAILED)
	{
		report_remember(job, look->wait->horizon);
		*failure = blame_task(job, &first, look->unreported);
	}
	else if (look->held_by)
		*failure = (Failure){
			.code = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			.message = psprintf("requests are held back by task " INT64_FORMAT
								", which has failed",
								look->held_by)};
	else
		return;

	failure->message =
		psprintf("queue \"%s\": %s", job->name, failure->message);
	if (!failure->hint)
		failure->hint =
			"fanout.tasks has each error.  fanout.retry runs failed "
			"requests again, and fanout.skip gives one up.";
}

bool
queue_wait(const Job *job, KindWait *wait)
{
	Look look = {.job = job, .wait = wait};
	uint64 since = 0;

	/* Requests with higher ids came after the call. */
	if (wait->horizon == 0)
		wait->horizon = task_last_id();

	if (!activity_is_through(job, wait->horizon, &since))
		return false;
	store_at_one_moment(look_at_tables, &look);
	if (look.unfinished || !activity_is_through(job, wait->horizon, &since))
		return false;

	if (wait->will_raise)
		look_report(&look);
	return true;
}
