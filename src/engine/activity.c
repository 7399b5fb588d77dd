/*
 * activity.c
 *		Whether workers are at a job's tasks, or have yet to come to them.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "engine/activity.h"
#include "engine/shared.h"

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
activity_is_running(const Job *job, int64 task)
{
	return any_worker(job, runs_task, task);
}

/* Have all tasks of the job and its descendants come to rest? */
bool
activity_is_quiet(const Job *job)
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
		found = i64abs(crew->ring[i % RING_SIZE].id) <= last;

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
activity_is_through(const Job *job, int64 last, uint64 *since)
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
