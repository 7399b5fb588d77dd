/*
 * submit.c
 *		A job of one task: a statement or a script.
 */
#include "postgres.h"

#include "engine/engine.h"
#include "engine/statement.h"
#include "engine/submit.h"
#include "kinds/kinds.h"

static int64
submit_run(const Job *job, Task *task, const Policy *policy)
{
	return statement_run(job->statement, NULL, policy->atomic);
}

const Kind submit_kind = {.name = "submit", .run = submit_run};

PG_FUNCTION_INFO_V1(fanout_submit);
Datum
fanout_submit(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&submit_kind, fcinfo, PG_NARGS() - 1);
	Job *job = &submission->job;

	job->statement = arg_text(fcinfo, 0, "statement");
	job->atomic = DatumGetBool(arg_required(fcinfo, 1, "atomic"));
	job->tasks = 1;
	check_statement(job->statement, NULL, 0, job->atomic,
					&submission->footprint);

	if (submit_job(submission))
	{
		submit_task(submission, &(Task){0});
		submit_end(submission);
	}
	PG_RETURN_INT64(job->id);
}
