/*
 * progress.c
 *		How far a job has come, and why it goes no faster.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "engine/attempt.h"
#include "engine/crew.h"
#include "engine/governor.h"
#include "engine/kind.h"
#include "engine/progress.h"
#include "store/history.h"

constexpr int MAX_WEIGHED_TASKS = 5000;
constexpr double MAX_ETA = 36500.0 * USECS_PER_DAY;

static const char *
shortage_text(Shortage shortage)
{
	switch (shortage)
	{
		case SHORTAGE_PROCESSES:
			return "more workers: raise max_worker_processes";
		case SHORTAGE_POOL:
			return "more workers: raise fanout.max_workers";
		case SHORTAGE_FAMILY:
			return "more workers: raise the parent job's workers";
		case SHORTAGE_NONE:
			break;
	}
	return nullptr;
}

static bool
all_wait_for_locks(const JobSlot *slot)
{
	int blocked = 0;

	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		blocked += worker->state == WORKER_BUSY && worker->slot == slot &&
				   worker_wait_class(worker) == PG_WAIT_LOCK;
	}
	return blocked > 0 && blocked == slot->busy;
}

/* Needs the lock.  Errors may quote a user's data, and are for the "owner" alone. */
static const char *
slot_waiting_for(const JobSlot *slot, bool owner)
{
	Shortage shortage = slot_family_shortage(slot);
	const char *setting = governor_waiting_for(slot, owner);
	const char *error =
		owner ? psprintf(": %s", note_failure(&slot->note).message) : "";

	if (slot->misfires > 0 && slot->busy == 0)
		return psprintf("a worker: the last one failed%s", error);
	if (slot->outage_since)
		return psprintf("a server%s", error);
	if (setting)
		return setting;
	if (slot->holder.refused)
		return "a process to hold its snapshot: raise max_worker_processes";
	if (shortage == SHORTAGE_NONE && all_wait_for_locks(slot))
		return "locks: see blocked_by in fanout.workers";
	if (shortage != SHORTAGE_NONE || slot->busy > 0)
		return shortage_text(shortage);
	if (!shared->launcher)
		return "the launcher: if it does not start, raise max_worker_processes";
	if (crew_backlog(slot) > 0)
		return "a worker to start";
	return slot->timer != NEVER ? "a delayed task to come due" : nullptr;
}

static double
pending_weight(const Job *job)
{
	double weight = 0;
	ListCell *cell;

	foreach (cell, task_list(job))
		if (!task_has_ended(((Task *) lfirst(cell))->state) ||
			kind_of(job)->weighs_bytes)
			weight += kind_of(job)->weigh(job, lfirst(cell));
	return weight;
}

/* Many tasks are too many to read, and even out. */
static void
progress_weigh(Progress *progress)
{
	const Job *job = progress->job;
	const Kind *kind = kind_of(job);
	double total = (double) progress->tasks;

	progress->left = (double) progress->pending;
	progress->total_bytes = NO_COUNT;
	if (kind->weigh && kind->weigh_job(job) > 0)
	{
		total = kind->weigh_job(job);
		progress->left =
			progress->tasks - progress->succeeded <= MAX_WEIGHED_TASKS
				? pending_weight(job)
				: total * progress->left / (double) progress->tasks;
		if (kind->weighs_bytes)
			progress->total_bytes = (int64) total;
	}
	progress->bytes = (int64) Max(0, total - progress->left);
	progress->percent = progress->pending == 0 ? 100
						: total > progress->left
							? Min(100 * (total - progress->left) / total, 99.9)
							: 0;
}

static void
progress_read_tables(void *arg)
{
	Progress *progress = arg;
	const Job *job = progress->job;
	Tally tally = history_tally(job->id);

	progress->succeeded = tally.tasks;
	progress->rows = tally.rows;
	progress->tasks =
		job_is_open(job) ? tally.tasks + task_count_all(job) : job->tasks;
	/* To an atomic task, its own row is gone already. */
	if (job_is_open(job) && current_attempt &&
		current_attempt->task.job == job->id && current_attempt->policy.atomic)
		progress->tasks++;
	if (progress->tasks > tally.tasks)
	{
		progress->failed = task_count(job, TASK_FAILED);
		progress->skipped = task_count(job, TASK_SKIPPED);
	}
	progress->pending = Max(0, progress->tasks - tally.tasks -
								   progress->failed - progress->skipped);
}

/* As governor_limit_rate, where tasks differ in size: it goes by those that are done. */
static double
weighed_rate(const Progress *progress, double measured)
{
	const Job *job = progress->job;
	double done =
		progress->left * progress->percent / Max(100 - progress->percent, 0.1);
	double rate = measured > 0 ? measured : INFINITY;

	if (job->max_task_rate > 0 && progress->succeeded > 0)
		rate =
			Min(rate, job->max_task_rate * done / (double) progress->succeeded);
	if (job->max_row_rate > 0 && progress->rows > 0)
		rate = Min(rate, job->max_row_rate * done / (double) progress->rows);
	return isfinite(rate) ? rate : 0;
}

Progress
progress_read(const Job *job)
{
	Progress progress = {.job = job, .eta = NO_COUNT};
	JobKey key = shared_key(job->id);
	JobSlot *slot;
	Job *child;
	bool owner = has_privs_of_role(GetUserId(), job->owner);
	double rate = 0;

	store_at_one_moment(progress_read_tables, &progress);
	progress_weigh(&progress);
	if (job->state == JOB_SUCCEEDED)
		return progress;

	shared_lock();
	slot = slot_find(&key);
	if (slot)
	{
		progress.workers = slot->family_busy;
		rate = slot->crew ? slot->crew->climb.rate : 0;
		rate = kind_of(job)->weigh ? weighed_rate(&progress, rate)
								   : governor_limit_rate(slot, rate);
		if (job_is_active(job))
			progress.waiting_for = slot_waiting_for(slot, owner);
	}
	else if (shared->overflow && job_is_active(job))
		progress.waiting_for = "its turn: too many jobs are under way";
	shared_unlock();

	if (!job_is_active(job))
		return progress;
	if (rate > 0)
		progress.eta =
			(int64) Min(progress.left / rate * USECS_PER_SEC, MAX_ETA);
	if (!progress.waiting_for && progress.workers == 0 &&
		(child = job_find_unfinished_child(job->id, 0)) != nullptr)
		progress.waiting_for = psprintf("child job " INT64_FORMAT ", which %s",
										child->id, job_state_name(child));
	return progress;
}
