/*
 * views.c
 *		The functions behind the views.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/wait_event.h"

#include "engine/arguments.h"
#include "engine/engine.h"
#include "engine/progress.h"
#include "engine/shared.h"

PG_FUNCTION_INFO_V1(fanout_label);
Datum
fanout_label(PG_FUNCTION_ARGS)
{
	char *label = arguments_label(PG_GETARG_ARRAYTYPE_P(0));

	if (!label)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(label));
}

PG_FUNCTION_INFO_V1(fanout_job_state);
Datum
fanout_job_state(PG_FUNCTION_ARGS)
{
	Job job = {.state = PG_GETARG_CHAR(0), .database = PG_GETARG_OID(1)};

	/* The last word of "is running" and so on */
	PG_RETURN_TEXT_P(
		cstring_to_text(strchr(job_state_name(job_localize(&job)), ' ') + 1));
}

static bool
may_watch(Oid owner)
{
	return has_privs_of_role(GetUserId(), owner) ||
		   has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

static Datum
progress_row(const Progress *progress, TupleDesc desc)
{
	Interval eta = {.time = progress->eta / 1000 * 1000};
	const char *waiting_for = progress->waiting_for;
	Datum values[] = {Int64GetDatum(progress->tasks),
					  Int64GetDatum(progress->succeeded),
					  Int64GetDatum(progress->failed),
					  Int64GetDatum(progress->skipped),
					  Int64GetDatum(progress->pending),
					  Int64GetDatum(progress->rows),
					  Int32GetDatum(progress->workers),
					  IntervalPGetDatum(&eta),
					  waiting_for ? CStringGetTextDatum(waiting_for) : 0,
					  Float8GetDatum(progress->percent),
					  Int64GetDatum(progress->bytes),
					  Int64GetDatum(progress->total_bytes)};
	bool nulls[lengthof(values)] = {[7] = progress->eta == NO_COUNT,
									[8] = !waiting_for,
									[10] = progress->total_bytes == NO_COUNT,
									[11] = progress->total_bytes == NO_COUNT};

	return HeapTupleGetDatum(
		heap_form_tuple(BlessTupleDesc(desc), values, nulls));
}

PG_FUNCTION_INFO_V1(fanout_progress);
Datum
fanout_progress(PG_FUNCTION_ARGS)
{
	Progress progress;
	TupleDesc desc;
	Job *job;

	engine_require();
	job = job_find(PG_GETARG_INT64(0));
	if (!job || !may_watch(job->owner))
		PG_RETURN_NULL();

	progress = progress_read(job);

	get_call_result_type(fcinfo, nullptr, &desc);
	return progress_row(&progress, desc);
}

/* What is shown of a worker, copied while the lock is held. */
typedef struct Sighting
{
	int pid;
	int64 job;
	Oid owner;
	int64 task;
	TimestampTz since;
	uint32 wait_event;
	int lane;
} Sighting;

static List *
sight_workers(void)
{
	Oid store = job_store();
	List *sightings = NIL;

	shared_lock();
	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];
		Sighting *sighting;

		if (!worker->proc || worker->slot->key.database != MyDatabaseId ||
			worker->slot->key.store != store)
			continue;
		sighting = palloc(sizeof(Sighting));
		*sighting =
			(Sighting){worker->proc->pid,	worker->slot->key.id,
					   worker->slot->owner, worker->running,
					   worker->since,		worker->proc->wait_event_info,
					   worker->lane};
		sightings = lappend(sightings, sighting);
	}
	shared_unlock();
	return sightings;
}

PG_FUNCTION_INFO_V1(fanout_workers);
Datum
fanout_workers(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	engine_require();
	InitMaterializedSRF(fcinfo, 0);
	foreach (cell, sight_workers())
	{
		Sighting *worker = lfirst(cell);
		const char *event = pgstat_get_wait_event(worker->wait_event);
		Datum values[] = {Int32GetDatum(worker->pid),
						  Int64GetDatum(worker->job),
						  Int64GetDatum(worker->task),
						  TimestampTzGetDatum(worker->since),
						  event ? CStringGetTextDatum(event) : 0,
						  Int32GetDatum(worker->lane)};
		bool nulls[] = {false,		   false,  !worker->task,
						!worker->task, !event, false};

		if (may_watch(worker->owner))
			tuplestore_putvalues(result->setResult, result->setDesc, values,
								 nulls);
	}
	return 0;
}
