/*
 * control.c
 *		The SQL functions that steer a job.
 *
 * These decide whether the job's state allows the change; lifecycle.c makes it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "engine/activity.h"
#include "engine/arg.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/wakeup.h"

static void
refuse_state(const char *action, const Job *job, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s job " INT64_FORMAT ", which %s", action, job->id,
				   job_state_name(job)),
			hint ? errhint("%s", hint) : 0);
}

static bool
parent_is_active(const Job *job)
{
	Job *parent = job_find_parent(job);

	return !parent || job_is_active(parent);
}

/* A child runs only while its parent does. */
static void
require_active_parent(const char *action, const Job *job)
{
	if (!parent_is_active(job))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s job " INT64_FORMAT ", whose parent %s",
					   action, job->id, job_state_name(job_find(job->parent))),
				errhint("fanout.resume(" INT64_FORMAT ") goes on with both.",
						job->parent));
}

/* If the child's end has failed its parent's task, that waits for it again. */
static void
revive_parent_task(const Job *job)
{
	Job *parent = job->parent ? job_lock(job->parent) : nullptr;
	Task task;

	if (parent && task_find(parent, job->parent_task, &task) &&
		task.state == TASK_FAILED && task.ran)
		lifecycle_rerun(parent, task.id, nullptr, false);
}

static void
refuse_running(const Job *job, int64 id)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("task " INT64_FORMAT " of job " INT64_FORMAT " is under way", id,
			   job->id),
		errhint(
			"Cancel the job, or the child that the task waits for, first."));
}

static void
require_task(const Job *job, int64 id, Task *task)
{
	/* Locking a running task would wait until it is over. */
	if (activity_is_running(job, id))
		refuse_running(job, id);
	if (task_lock(job, id, task))
		return;
	if (id >= 1 && !kind_of(job)->endless && id <= job->tasks)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("task " INT64_FORMAT " of job " INT64_FORMAT
					   " has succeeded",
					   id, job->id));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("job " INT64_FORMAT " has no unfinished task " INT64_FORMAT,
				   job->id, id));
}

PG_FUNCTION_INFO_V1(fanout_job);
Datum
fanout_job(PG_FUNCTION_ARGS)
{
	char *name = arg_text(fcinfo, 0, "name");
	Job *job = job_find_named(name, GetUserId());

	if (!job)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job \"%s\" does not exist", name));
	PG_RETURN_INT64(job->id);
}

PG_FUNCTION_INFO_V1(fanout_pause);
Datum
fanout_pause(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.pause()");

	if (!job_is_unfinished(job))
		refuse_state("pause", job, nullptr);
	lifecycle_pause(job);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_cancel);
Datum
fanout_cancel(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.cancel()");

	/* A job that was stopped early lets its running tasks finish. */
	if (job->state == JOB_FAILED && !activity_is_quiet(job))
		wakeup_job(job, WAKE_CHANGED | WAKE_STOP);
	else if (!job_is_unfinished(job) && job->state != JOB_CANCELLED)
		refuse_state("cancel", job, nullptr);
	lifecycle_cancel(job);
	PG_RETURN_VOID();
}

/* The ancestors' own resume would be refused for this job, so they follow it. */
static void
resume_steps(Job *job, ArrayType *steps)
{
	if (!kind_of(job)->revise)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("job " INT64_FORMAT " has no steps", job->id));
	if (job->state == JOB_SUCCEEDED)
		refuse_state("resume", job, nullptr);

	lifecycle_rerun(job, 0, steps, true);
	while (!parent_is_active(job))
	{
		job = job_require_own(job_lock(job->parent), job->parent);
		lifecycle_resume(job);
	}
	revive_parent_task(job);
}

PG_FUNCTION_INFO_V1(fanout_resume);
Datum
fanout_resume(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.resume()");

	if (!PG_ARGISNULL(1))
	{
		resume_steps(job, arg_list(fcinfo, 1, "steps"));
		PG_RETURN_VOID();
	}

	require_active_parent("resume", job);
	if (kind_of(job)->resume)
		kind_of(job)->resume(job);
	if (job->state == JOB_SUCCEEDED)
		refuse_state("resume", job, nullptr);
	/* A skip may just have made it active. */
	if (job_is_active(job) && !job_is_open(job) &&
		task_count(job, TASK_FAILED) > 0)
		lifecycle_rerun(job, 0, nullptr, false);
	lifecycle_resume(job);
	revive_parent_task(job);
	PG_RETURN_VOID();
}

/* A job that has failed goes on; one that was paused or cancelled does not. */
static void
reopen_if_failed(Job *job)
{
	if (job->state == JOB_FAILED && parent_is_active(job))
	{
		lifecycle_reopen(job);
		revive_parent_task(job);
	}
	wakeup_job(job, WAKE_CHANGED | (job_is_active(job) ? WAKE_SETTLE : 0));
}

PG_FUNCTION_INFO_V1(fanout_retry);
Datum
fanout_retry(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.retry()");
	Task task;

	if (!PG_ARGISNULL(1))
	{
		require_task(job, PG_GETARG_INT64(1), &task);
		if (task.state != TASK_FAILED)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("task " INT64_FORMAT " of job " INT64_FORMAT
						   " has not failed",
						   task.id, job->id));
	}
	if (job->state == JOB_SUCCEEDED)
		refuse_state("retry", job, nullptr);
	if (job->state == JOB_FAILED)
		require_active_parent("retry", job);

	lifecycle_rerun(job, PG_ARGISNULL(1) ? 0 : task.id, nullptr, false);
	reopen_if_failed(job);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_skip);
Datum
fanout_skip(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.skip()");
	int64 id = DatumGetInt64(arg_required(fcinfo, 1, "task"));
	Task task;

	require_task(job, id, &task);
	if ((task.state == TASK_WAITING || task.state == TASK_STARTED) &&
		job_is_unfinished(job))
		refuse_running(job, id);

	/* One that its kind has skipped could still come back. */
	if (task.state == TASK_SKIPPED && task.finished_at)
		PG_RETURN_VOID();

	task.state = TASK_SKIPPED;
	task.due = 0;
	if (kind_of(job)->conclude)
		kind_of(job)->conclude(job, &task);
	task.finished_at = GetCurrentTimestamp();
	task_save(job, &task);
	reopen_if_failed(job);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_drop_job);
Datum
fanout_drop_job(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.drop_job()");
	bool force = DatumGetBool(arg_required(fcinfo, 1, "force"));
	Job *parent = job_find_parent(job);
	Task task;

	if (job_is_active(job) && !force)
		refuse_state("drop", job, "Cancel it first, or pass force => true.");

	/* The parent's task would take a missing child for one that succeeded. */
	if (parent && job->state != JOB_SUCCEEDED &&
		task_find(parent, job->parent_task, &task) &&
		task.state != TASK_SKIPPED)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot drop job " INT64_FORMAT
					   ", which its parent needs",
					   job->id),
				errhint("Drop job " INT64_FORMAT
						", or skip its task " INT64_FORMAT " first.",
						parent->id, task.id));
	lifecycle_drop(job);
	PG_RETURN_VOID();
}
