/*
 * submit.c
 *		A job of one task: a statement or a script.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/arg.h"
#include "engine/away.h"
#include "engine/submit.h"
#include "kinds/kinds.h"

static int64
submit_run(const Job *job, Task *task, const Policy *policy)
{
	return job_run_statement(job, task, job->statement, nullptr);
}

const Kind submit_kind = {.name = "submit",
						  .run = submit_run,
						  .tidy = away_tidy};

PG_FUNCTION_INFO_V1(fanout_submit);
Datum
fanout_submit(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&submit_kind, fcinfo, PG_NARGS() - 1);
	Job *job = &submission->job;

	job->statement = arg_text(fcinfo, 0, "statement");
	job->atomic = DatumGetBool(arg_required(fcinfo, 1, "atomic"));
	job->tasks = 1;
	job->server = arg_server(fcinfo, 2, OLDEST_SERVER);
	job_check_statement(job, job->statement, &submission->footprint);

	if (submit_job(submission))
	{
		submit_task(submission, &(Task){});
		submit_end(submission);
	}
	PG_RETURN_INT64(job->id);
}
