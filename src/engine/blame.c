/*
 * blame.c
 *		Wording the error of a job, and naming its tasks in one.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"

#include "engine/arguments.h"
#include "engine/blame.h"
#include "errcodes.h"

constexpr int MAX_LABEL_IN_MESSAGE = 200;

/* Short enough for a message, or NULL if the task has none. */
char *
blame_label(const Task *task)
{
	char *label = task->label ? task->label : arguments_label(task->args);

	if (!label)
		return nullptr;
	return pnstrdup(label, pg_mbcliplen(label, (int) strlen(label),
										MAX_LABEL_IN_MESSAGE));
}

/* The task's error, as the first of so many in the job. */
Failure
blame_task(const Job *job, const Task *task, int64 failed)
{
	Failure failure = task->failure;
	char *label = blame_label(task);
	StringInfoData message;

	initStringInfo(&message);
	appendStringInfo(&message, INT64_FORMAT, failed);
	if (!job_is_open(job))
		appendStringInfo(&message, " of " INT64_FORMAT, job->tasks);
	appendStringInfoString(&message,
						   (job_is_open(job) ? failed : job->tasks) == 1
							   ? " task failed"
							   : " tasks failed");
	if (label)
		appendStringInfo(&message, ", %s %s", failed == 1 ? "for" : "first for",
						 label);
	appendStringInfo(&message, ": %s", failure.message);
	failure.message = message.data;
	return failure;
}

/* The error to pass on for a job that has not succeeded and is not active. */
Failure
blame_job(const Job *job)
{
	Failure failure = job->failure;

	if (job->state == JOB_FAILED)
	{
		failure.message = psprintf("job " INT64_FORMAT " failed: %s", job->id,
								   failure.message);
		return failure;
	}
	return (Failure){.code = job->state == JOB_PAUSED
								 ? ERRCODE_FANOUT_PAUSED
								 : ERRCODE_FANOUT_CANCELLED,
					 .message = psprintf("job " INT64_FORMAT " %s", job->id,
										 job_state_name(job))};
}
