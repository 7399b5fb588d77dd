/*
 * progress.c
 *		How far a job has come, and why it goes no faster.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/wait_event.h"

#include "engine/attempt.h"
#include "engine/crew.h"
#include "engine/engine.h"
#include "engine/governor.h"
#include "engine/kind.h"
#include "engine/progress.h"
#include "store/history.h"

#define MAX_WEIGHED_TASKS 5000
#define MAX_ETA (36500.0 * USECS_PER_DAY)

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
	return NULL;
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

/* Needs the lock. */
static const char *
slot_waiting_for(const JobSlot *slot)
{
	Shortage shortage = slot_family_shortage(slot);
	const char *setting = governor_waiting_for(slot);

	if (slot->misfires > 0 && slot->busy == 0)
		return psprintf("a worker: the last one failed: %s",
						note_failure(&slot->note).message);
	if (setting)
		return setting;
	if (shortage == SHORTAGE_NONE && all_wait_for_locks(slot))
		return "locks: see blocked_by in fanout.workers";
	if (shortage != SHORTAGE_NONE || slot->busy > 0)
		return shortage_text(shortage);
	if (!shared->launcher)
		return "the launcher: if it does not start, raise max_worker_processes";
	if (crew_backlog(slot) > 0)
		return "a worker to start";
	return slot->timer != NEVER ? "a delayed task to come due" : NULL;
}

/* Those that are delayed are left out, as they are few. */
static double
pending_weight(const Job *job, int count)
{
	Ticket *tickets = palloc(count * sizeof(Ticket));
	double weight = 0;
	Task task;

	count = task_read_tickets(job, 0, PG_INT64_MAX, tickets, count);
	for (int i = 0; i < count; i++)
		if (task_find(job, tickets[i].id, &task))
			weight += kind_of(job)->weigh(job, &task);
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
	if (kind->weigh && progress->pending > 0)
	{
		total = kind->weigh_job(job);
		progress->left =
			progress->pending <= MAX_WEIGHED_TASKS
				? pending_weight(job, (int) progress->pending)
				: total * progress->left / (double) progress->tasks;
	}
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

Progress
progress_read(const Job *job)
{
	Progress progress = {.job = job, .eta = NO_COUNT};
	JobKey key = shared_key(job->id);
	JobSlot *slot;
	Job *child;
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
		rate =
			governor_limit_rate(slot, slot->crew ? slot->crew->climb.rate : 0);
		if (job_is_active(job))
			progress.waiting_for = slot_waiting_for(slot);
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
		(child = job_find_unfinished_child(job->id, 0)) != NULL)
		progress.waiting_for = psprintf("child job " INT64_FORMAT ", which %s",
										child->id, job_state_name(child));
	return progress;
}

static bool
any_worker(const Job *job, bool (*test)(const Worker *, JobSlot *, int64),
		   int64 task)
{
	JobKey key = shared_key(job->id);
	bool found = false;
	JobSlot *slot;

	shared_lock();
	slot = slot_find(&key);
	for (int i = 0; slot && !found && i < max_worker_processes; i++)
		found = shared->workers[i].state != WORKER_FREE &&
				test(&shared->workers[i], slot, task);
	shared_unlock();
	return found;
}

static bool
runs_task(const Worker *worker, JobSlot *slot, int64 task)
{
	return worker->slot == slot && worker->running == task && task != 0;
}

static bool
works_for_family(const Worker *worker, JobSlot *slot, int64 task)
{
	return worker->state > WORKER_IDLE && worker->proc != MyProc &&
		   slot_descends(worker->slot, slot);
}

bool
progress_is_running(const Job *job, int64 task)
{
	return any_worker(job, runs_task, task);
}

/* Have all tasks of the job and its descendants come to rest? */
bool
progress_is_quiet(const Job *job)
{
	return !any_worker(job, works_for_family, 0);
}

/* Needs the lock.  Is any task up to that id unread, in the ring or taken? */
static bool
slot_has_tasks_up_to(const JobSlot *slot, int64 last)
{
	Crew *crew = slot->crew;
	bool found = spans_first(&slot->unread) <= last ||
				 spans_first(&slot->deferred) <= last;
	dlist_iter iter;
	uint64 taken;

	if (found || !crew)
		return found;
	if (crew->reader && crew->reading_from <= last)
		return true;

	/* In this order, as in dispatch.c */
	SpinLockAcquire(&crew->mutex);
	taken = crew->taken;
	SpinLockRelease(&crew->mutex);
	for (uint64 i = taken; i < crew->added && !found; i++)
		found = Abs(crew->ring[i % RING_SIZE].id) <= last;

	dlist_foreach (iter, &crew->workers)
	{
		SpinLockAcquire(&crew->mutex);
		found |=
			worker_of(iter)->ticket.id && worker_of(iter)->ticket.id <= last;
		SpinLockRelease(&crew->mutex);
		found |= worker_of(iter)->releasing;
	}
	return found;
}

/*
 * Have workers been through all ready tasks up to that id?  This saves passing
 * their dead rows.  With *since at 0 it is set; called again with that, the answer
 * is yes only if no old task has become ready in between.
 */
bool
progress_is_through(const Job *job, int64 last, uint64 *since)
{
	JobKey key = shared_key(job->id);
	JobSlot *slot;
	bool through;

	shared_lock();
	slot = slot_find(&key);
	through = !slot ? shared->swept
					: (shared->swept || slot->rescanned) &&
						  (*since == 0 || slot->rewound < *since) &&
						  !slot_has_tasks_up_to(slot, last);
	*since = ++shared->clock;
	shared_unlock();
	return through;
}
