/*
 * task.c
 *		A copy's tasks, as the engine sees them.
 *
 * A task that the director has released counts itself off when it succeeds or
 * steps back, under the director's row lock, so exactly one sees zero.  One that
 * has failed does not, and the job fails with the director still blocked.
 */
#include "postgres.h"

#include "utils/guc.h"
#include "utils/timestamp.h"

#include "engine/arguments.h"
#include "engine/holder.h"
#include "engine/wakeup.h"
#include "errcodes.h"
#include "kinds/copy/copy.h"
#include "kinds/kinds.h"

/* With the holder's, that makes 8 connections to a source. */
constexpr int MOST_WORKERS = 7;

constexpr int LATER_MS = 100;
constexpr int MAX_MISSES = 20;

int64
copy_run(const Job *job, Task *task, RangeRunner runner)
{
	Entry *entry;

	/* Compiling would be paid for in every task. */
	SetConfigOption("jit", "off", PGC_USERSET, PGC_S_SESSION);
	if (task->id == DIRECTOR)
	{
		if (task->flags / DIRECTOR_MISS > MAX_MISSES)
			cannot_resume(
				linitial(copy_of(job)->transfers),
				"its snapshots keep being lost before they can be used");
		director_run(job, task);
		return 0;
	}

	entry = entry_of(copy_of(job), task);
	if (entry->chunk->statement)
	{
		Site site = target_site(entry->transfer->server);

		site_execute(&site, entry->chunk->statement);
		return 0;
	}

	if (!task->phase)
		chunk_copy(job, entry, runner);
	else if (!chunk_verify(job, entry))
		task->flags |= CHUNK_STALE;
	chunk_write(entry->chunk, task);
	task->weight = task->phase ? 0 : entry->chunk->bytes;
	return entry->chunk->rows;
}

static int64
copy_run_plain(const Job *job, Task *task, const Policy *policy)
{
	return copy_run(job, task, nullptr);
}

static void
copy_policy(const Job *job, const Task *task, Policy *policy)
{
	if (task->failure.code == ERRCODE_FANOUT_MOMENT_LOST ||
		task->failure.code == ERRCODE_FANOUT_CANNOT_RESUME)
		policy->retries = 0;
}

static void
task_step_back(Task *task, TaskState state)
{
	task->state = (char) state;
	task->errors = task->setbacks = 0;
	task->finished_at = task->rows = 0;
	task->failure = (Failure){};
}

static void
director_conclude(const Job *job, Task *task, bool lost)
{
	int flags = task->flags % DIRECTOR_MISS;
	int misses = task->flags / DIRECTOR_MISS + !(flags & DIRECTOR_LATER);

	task->flags = 0;
	if (lost)
		holder_release(job);
	else if (task->state != TASK_SUCCEEDED || (!flags && task->blockers == 0))
		return;

	task->attempts = 0;
	task->flags = task->blockers > 0 ? 0 : misses * DIRECTOR_MISS;
	task_step_back(task, task->blockers > 0 ? TASK_BLOCKED : TASK_READY);
	if (lost || (flags & DIRECTOR_LATER))
	{
		task->state = TASK_DELAYED;
		task->due =
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), LATER_MS);
		wakeup_at(job, task->due);
	}
}

static void
director_count_off(const Job *job)
{
	Task director;

	if (!task_lock(job, DIRECTOR, &director))
		return;
	if (--director.blockers == 0)
	{
		director.state = TASK_READY;
		wakeup_tasks(job, DIRECTOR, DIRECTOR);
	}
	task_save(job, &director);
}

static void
copy_conclude(const Job *job, Task *task)
{
	bool lost = task->state == TASK_FAILED &&
				task->failure.code == ERRCODE_FANOUT_MOMENT_LOST;

	if (task->state == TASK_SKIPPED &&
		(task->id == DIRECTOR || entry_of(copy_read(job), task)->portion))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot skip task " INT64_FORMAT " of job " INT64_FORMAT
					   ", since rows would be missing",
					   task->id, job->id),
				errhint("Mend the cause and resume the job, or drop it."));
	if (task->id == DIRECTOR)
	{
		director_conclude(job, task, lost);
		return;
	}
	if (task->state == TASK_FAILED && !lost)
		return;

	if (lost)
	{
		task->flags |= CHUNK_LOST;
		task->attempts -= !task->phase;
	}
	else
		task->phase = 0;
	if (task->flags)
		task_step_back(task, TASK_BLOCKED);
	director_count_off(job);
}

static int64
copy_count_held(const Job *job)
{
	return task_count(job, TASK_BLOCKED);
}

/* A chunk that is only to be verified counts as done. */
static double
copy_weigh(const Job *job, const Task *task)
{
	return task->args && !task->phase
			   ? (double) as_number(arguments_to_strings(task->args)[0])
			   : 0;
}

static double
copy_weigh_job(const Job *job)
{
	return (double) as_number(job_spec(job, "bytes"));
}

const Kind copy_kind = {
	.name = "copy",
	.once = true,
	.most_workers = MOST_WORKERS,
	.policy = copy_policy,
	.run = copy_run_plain,
	.conclude = copy_conclude,
	.weigh = copy_weigh,
	.weigh_job = copy_weigh_job,
	.weighs_bytes = true,
	.count_held = copy_count_held,
	.hold = moments_hold,
	.tidy = director_tidy,
};
