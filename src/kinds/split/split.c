/*
 * split.c
 *		The SQL function split.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"

#include "engine/arguments.h"
#include "engine/away.h"
#include "kinds/copy/copy.h"
#include "kinds/kinds.h"
#include "kinds/split/request.h"

/* A task's arguments are those of its child's call of split. */
static void
submit_shards(Submission *submission, const Request *request)
{
	Job *job = &submission->job;
	ListCell *cell;

	job->kind = pstrdup(split_shards_kind.name);
	job->types =
		arguments_types((Oid[]){TEXTOID, TEXTOID, TEXTOID, TEXTOID, TEXTOID},
						5);
	job_set_spec(job, "time",
				 psprintf(INT64_FORMAT, GetCurrentTransactionStartTimestamp()));
	away_enlist(job);
	if (!submit_job(submission))
		return;

	foreach (cell, request->shards)
	{
		Shard *shard = lfirst(cell);
		const char *arguments[] = {shard->statement, request->key_text,
								   request->chunk_rows > 0
									   ? psprintf("%.0f", request->chunk_rows)
									   : nullptr,
								   request->independent ? "true" : "false",
								   shard->server};

		submit_task(submission,
					&(Task){.label = shard->partition,
							.args =
								arguments_from_strings(arguments,
													   lengthof(arguments))});
	}
	submit_end(submission);
}

static void
submit_ranges(Submission *submission, const Request *request)
{
	ListCell *cell;

	request->recipe->order_test = key_order_test(request->key);
	submission->job.spec = record_pack(&recipe_record, request->recipe);
	if (!submit_job(submission))
		return;

	foreach (cell, request->ranges)
	{
		Task task = {};

		range_to_task(request->recipe, lfirst(cell), &task);
		submit_task(submission, &task);
	}
	submit_end(submission);
}

PG_FUNCTION_INFO_V1(fanout_split);
Datum
fanout_split(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&split_kind, fcinfo, PG_NARGS() - 1);
	Job *job = &submission->job;
	Request request = {.job = job, .footprint = &submission->footprint};
	Refusal *refusal = request_prepare(&request, fcinfo);

	if (refusal)
		refusal_raise(refusal);

	job->statement = request.statement;
	if (request.shards)
	{
		submit_shards(submission, &request);
		PG_RETURN_INT64(job->id);
	}

	request.recipe->time = GetCurrentTransactionStartTimestamp();
	if (request.key->blocks)
	{
		job->kind = pstrdup(split_blocks_kind()->name);
		copy_submit_statement(submission, request.recipe,
							  request.key->rel->name, request.target->name,
							  plan_chunk_bytes(request.recipe, request.key),
							  request.irreversible);
	}
	else
		submit_ranges(submission, &request);
	PG_RETURN_INT64(job->id);
}
