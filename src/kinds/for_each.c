/*
 * for_each.c
 *		A job with a task for each row of a query.
 *
 * The rows go straight from the executor into the table of tasks, so memory does
 * not grow with their number.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"

#include "compat.h"
#include "engine/arg.h"
#include "engine/arguments.h"
#include "engine/away.h"
#include "engine/submit.h"
#include "kinds/kinds.h"

typedef struct KeyReceiver
{
	DestReceiver receiver;
	Submission *submission;
	Codec *codec;
} KeyReceiver;

/* With no statement, the one argument is the SQL. */
static int64
for_each_run(const Job *job, Task *task, const Policy *policy)
{
	if (!job->statement)
		return job_run_statement(job, task, arguments_label(task->args),
								 nullptr);
	arguments_require_fit(job, task);
	return job_run_statement(job, task, job->statement, task->args);
}

const Kind for_each_kind = {.name = "for_each",
							.once = true,
							.run = for_each_run,
							.tidy = away_tidy};

static bool
keys_receive(TupleTableSlot *slot, DestReceiver *self)
{
	KeyReceiver *keys = (KeyReceiver *) self;
	const Job *job = &keys->submission->job;
	MemoryContext outer;
	Task task = {};

	/* As with \gexec, a NULL is no statement. */
	slot_getallattrs(slot);
	if (!job->statement && slot->tts_isnull[0])
		return true;

	outer = MemoryContextSwitchTo(keys->submission->context);
	task.args = arguments_pack(keys->codec, slot->tts_values, slot->tts_isnull);
	task.shape = arguments_shape(job);
	if (!job->statement)
		check_text(arguments_label(task.args), job->atomic, job->server);
	MemoryContextSwitchTo(outer);

	submit_task(keys->submission, &task);
	return true;
}

static void
keys_start(DestReceiver *self, int operation, TupleDesc desc)
{
}

static void
keys_stop(DestReceiver *self)
{
}

static CachedPlanSource *
keys_source(SPIPlanPtr plan)
{
	List *sources = SPI_plan_get_plan_sources(plan);

	if (sources == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keys is empty"));
	if (!SPI_is_cursor_plan(plan))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("keys must be one query that returns rows"));
	return linitial(sources);
}

static void
for_each_describe(Submission *submission, TupleDesc keys)
{
	Job *job = &submission->job;
	Oid *types = palloc(keys->natts * sizeof(Oid));

	for (int i = 0; i < keys->natts; i++)
		types[i] = TupleDescAttr(keys, i)->atttypid;
	job->types = arguments_types(types, keys->natts);

	if (job->statement)
		job_check_statement(job, job->statement, &submission->footprint);
	else if (keys->natts != 1 || TypeCategory(types[0]) != TYPCATEGORY_STRING)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("with no statement, keys must return one column of "
					   "type text"),
				errdetail("Each row is then the SQL to run."));
}

PG_FUNCTION_INFO_V1(fanout_for_each);
Datum
fanout_for_each(PG_FUNCTION_ARGS)
{
	Submission *submission =
		submit_begin(&for_each_kind, fcinfo, PG_NARGS() - 1);
	Job *job = &submission->job;
	char *query = arg_text(fcinfo, 0, "keys");
	CachedPlanSource *source;
	SPIPlanPtr plan;

	job->statement = arg_text_or_null(fcinfo, 1);
	job->atomic = DatumGetBool(arg_required(fcinfo, 2, "atomic"));
	job->server = arg_server(fcinfo, 3, OLDEST_SERVER);
	if (job->server && !job->statement)
		job_check_statement(job, "SELECT", &submission->footprint);

	/* Not as a parallel query, during which no row can be inserted. */
	SPI_connect();
	plan = SPI_prepare_cursor(query, 0, nullptr, 0);
	source = keys_source(plan);
	footprint_add(&submission->footprint, query, source->query_list);
	for_each_describe(submission, source->resultDesc);

	if (submit_job(submission))
	{
		KeyReceiver keys = {{keys_receive, keys_start, keys_stop, keys_stop,
							 DestTuplestore},
							submission,
							arguments_codec(job)};
		SPIExecuteOptions options = {.dest = &keys.receiver};
		int result = SPI_execute_plan_extended(plan, &options);

		if (result < 0)
			elog(ERROR, "could not run keys: %s",
				 SPI_result_code_string(result));
		submit_end(submission);
	}
	SPI_finish();
	PG_RETURN_INT64(job->id);
}
