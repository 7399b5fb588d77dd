/*
 * wait.c
 *		Waiting for the requests that a queue has been given so far.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "engine/lifecycle.h"
#include "engine/progress.h"
#include "kinds/queue/queue.h"

/* One look at the queue. */
typedef struct Look
{
	const Job *job;
	KindWait *wait;
	bool drained;	 /* workers have been through all that was ready */
	HTAB *broken;	 /* of Break */
	bool unfinished; /* a request that we wait for can still run */
	int64 held_by;	 /* a failed request that holds back one that we wait for */
	int64 unreported;
	int64 first_unreported;
} Look;

/* The first failed request of a chain. */
typedef struct Break
{
	int64 chain;
	int64 id;
} Break;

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
	return NULL;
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

static bool
note_break(const Job *job, Task *task, void *arg)
{
	Look *look = arg;
	Break *entry;
	bool found;

	if (!task->chain)
		return false;
	entry = hash_search(look->broken, &task->chain, HASH_ENTER, &found);
	entry->id = found ? Min(entry->id, task->id) : task->id;
	return true;
}

static bool
note_unfinished(const Job *job, Task *task, void *arg)
{
	Look *look = arg;
	Break *broken = hash_search(look->broken, &task->chain, HASH_FIND, NULL);

	if (task->id > look->wait->horizon || task->state == TASK_FAILED ||
		task->state == TASK_SKIPPED ||
		(task->state == TASK_DELAYED && task->attempts == 0 &&
		 task->due > look->wait->start))
		return true;

	if (broken && broken->id < task->id && task->attempts == 0)
		look->held_by = broken->id;
	else
		look->unfinished = true;
	return !look->unfinished;
}

/*
 * The newest request is the likeliest to be unfinished.  If workers have been
 * through all ready ones, the dead rows need not be passed to make sure.
 */
static void
look_for_unfinished(void *arg)
{
	Look *look = arg;
	const Job *job = look->job;

	task_visit(job, TASK_FAILED, note_break, look);
	if (!look->drained || job_spec(job, "order_by"))
		task_visit_back(job, 0, look->wait->horizon, note_unfinished, look);
	else
	{
		task_visit(job, TASK_DELAYED, note_unfinished, look);
		task_visit(job, TASK_WAITING, note_unfinished, look);
	}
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
		*failure = lifecycle_blame(job, &first, look->unreported);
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
	HASHCTL breaks = {.keysize = sizeof(int64),
					  .entrysize = sizeof(Break),
					  .hcxt = CurrentMemoryContext};
	Look look = {.job = job,
				 .wait = wait,
				 .drained = progress_is_drained(job),
				 .broken = hash_create("pg_fanout broken chains", 16, &breaks,
									   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)};

	/* Requests with higher ids came after the call. */
	if (wait->horizon == 0)
		wait->horizon = task_last_id();

	store_at_one_moment(look_for_unfinished, &look);

	/* A delayed request may have been made ready under our eyes. */
	if (look.drained && !progress_is_drained(job))
		return false;
	if (!look.unfinished && wait->will_raise)
		look_report(&look);
	return !look.unfinished;
}
