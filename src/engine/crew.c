/*
 * crew.c
 *		The workers of a job: who joins, leaves, sleeps and has a seat.
 *
 * A worker needs a seat to run tasks.  A job's "workers" is the number of seats
 * for it and its descendants together.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"

#include "engine/crew.h"
#include "engine/governor.h"

static Crew *
crew_create(void)
{
	Crew *crew = shared->crews;

	/* There is one for each worker slot. */
	while (crew->in_use)
		crew++;

	SpinLockInit(&crew->mutex);
	crew->taken = crew->added = crew->done = crew->work = 0;
	crew->in_use = true;
	dlist_init(&crew->workers);
	crew->next_run = 0;
	crew->highest = 0;
	crew->reader = nullptr;
	pg_atomic_init_u32(&crew->streak, 0);
	climb_init(&crew->climb);
	return crew;
}

/* The tickets left in the ring become unread ids again. */
static void
crew_disband(JobSlot *slot)
{
	Crew *crew = slot->crew;

	for (uint64 i = crew->taken; i < crew->added; i++)
	{
		int64 id = crew->ring[i % RING_SIZE].id;

		if (id > 0)
			spans_add(&slot->unread, (Span){id, id});
	}
	crew->in_use = false;
	slot->crew = nullptr;
	slot->surplus = 0;
	slot->served_at = GetCurrentTimestamp();
}

static bool
lane_is_taken(Crew *crew, int lane)
{
	dlist_iter iter;

	dlist_foreach (iter, &crew->workers)
	{
		if (worker_of(iter)->lane == lane)
			return true;
	}
	return false;
}

/* Reserves a worker slot for a process that is yet to come, if one is free. */
Worker *
crew_join(JobSlot *slot)
{
	Worker *worker = nullptr;

	for (int i = 0; i < max_worker_processes && !worker; i++)
		if (shared->workers[i].state == WORKER_FREE)
			worker = &shared->workers[i];
	if (!worker)
		return nullptr;

	if (!slot->crew)
	{
		slot->crew = crew_create();
		slot->served_at = GetCurrentTimestamp();
	}
	*worker = (Worker){.state = WORKER_STARTING,
					   .generation = worker->generation,
					   .slot = slot};
	while (lane_is_taken(slot->crew, worker->lane))
		worker->lane++;
	dlist_push_tail(&slot->crew->workers, &worker->node);
	slot->nworkers++;
	return worker;
}

/* Leaves the worker's task, if it has one, for whoever comes next. */
void
crew_return_ticket(Worker *worker)
{
	Crew *crew = worker->slot->crew;
	int64 id;

	SpinLockAcquire(&crew->mutex);
	id = worker->ticket.id;
	worker->ticket.id = 0;
	worker->recheck = false;
	SpinLockRelease(&crew->mutex);

	if (id)
		spans_add(&worker->slot->unread, (Span){id, id});
}

/* The ticket that the worker would get next, if any.  Needs no lock. */
bool
crew_peek_ticket(Worker *worker, Ticket *ticket)
{
	Crew *crew = worker->slot->crew;

	SpinLockAcquire(&crew->mutex);
	*ticket = !worker->ticket.id && crew->taken < crew->added
				  ? crew->ring[crew->taken % RING_SIZE]
				  : worker->ticket;
	SpinLockRelease(&crew->mutex);
	return ticket->id != 0;
}

/* Makes sure that it gets that one, unless it is too late.  Needs no lock. */
bool
crew_reserve_ticket(Worker *worker, int64 id)
{
	Crew *crew = worker->slot->crew;

	SpinLockAcquire(&crew->mutex);
	if (!worker->ticket.id && crew->taken < crew->added &&
		crew->ring[crew->taken % RING_SIZE].id == id)
		crew_take_ticket(worker, crew->taken);
	SpinLockRelease(&crew->mutex);
	return worker->ticket.id == id;
}

void
crew_leave(Worker *worker)
{
	JobSlot *slot = worker->slot;

	crew_return_ticket(worker);
	crew_set_state(worker, WORKER_FREE);
	if (slot->crew->reader == worker)
		slot->crew->reader = nullptr;
	dlist_delete(&worker->node);
	worker->generation++;
	worker->proc = nullptr;
	if (--slot->nworkers == 0)
		crew_disband(slot);
	shared_wake_waiters(slot);
	shared_wake_launcher();
}

/* Tasks known to want a worker.  Unread ids count as one. */
int
crew_backlog(const JobSlot *slot)
{
	Crew *crew = slot->crew;
	int backlog = slot->unread.count > 0;

	if (crew)
	{
		backlog &= crew->reader == nullptr;
		SpinLockAcquire(&crew->mutex);
		backlog += (int) (crew->added - crew->taken);
		SpinLockRelease(&crew->mutex);
	}
	return backlog;
}

/* The most tasks that the job itself should have under way. */
int
crew_limit(const JobSlot *slot)
{
	int limit = slot->limit;

	if (slot->loaded == 0 || !slot->crew)
		return 1;
	if (limit == 0)
		limit = slot->eager ? INT_MAX : slot->crew->climb.target;
	if (slot->limit == 0 && slot->most > 0)
		limit = Min(limit, slot->most);
	return Min(limit, slot->crew->climb.ceiling);
}

/* Is there work for one worker, which needs no seat? */
bool
crew_has_chores(const JobSlot *slot, TimestampTz now)
{
	return slot->timer <= now ||
		   (slot->unsettled && slot->busy + slot->waiting == 0 &&
			crew_backlog(slot) == 0);
}

bool
crew_has_seat(const JobSlot *slot)
{
	for (; slot; slot = slot->parent)
		if (slot->limit > 0 && slot->family_busy >= slot->limit)
			return false;
	return true;
}

static void
crew_count(Worker *worker, int change)
{
	JobSlot *slot = worker->slot;

	if (worker->state == WORKER_WAITING || worker->state == WORKER_RESUMING)
		slot->waiting += change;
	if (worker->state != WORKER_BUSY)
		return;

	slot->busy += change;
	for (JobSlot *job = slot; job; job = job->parent)
		job->family_busy += change;

	/* A relative may want the seat. */
	if (change < 0 && (slot->parent || slot->nchildren > 0))
		shared_wake_launcher();
}

void
crew_set_state(Worker *worker, WorkerState state)
{
	crew_count(worker, -1);
	worker->state = state;
	crew_count(worker, 1);
}

/*
 * Sees to it that "count" workers are about to look for work, by waking those
 * that sleep.  Returns how many are missing.
 */
int
crew_wake(JobSlot *slot, int count)
{
	dlist_iter iter;

	if (!slot->crew)
		return count;

	dlist_foreach (iter, &slot->crew->workers)
	{
		Worker *worker = worker_of(iter);

		if (count <= 0)
			break;
		if (worker->dismissed ||
			(worker->state != WORKER_IDLE && worker->state != WORKER_STARTING))
			continue;
		if (worker->asleep)
		{
			worker->asleep = false;
			SetLatch(&worker->proc->procLatch);
		}
		count--;
	}
	return count;
}

/* Finds workers for new work: sleeping ones, or else through the launcher. */
void
crew_muster(JobSlot *slot)
{
	int room = crew_limit(slot) - slot->busy - slot->waiting;
	int wanted = Min(crew_backlog(slot), room);

	if (slot->busy == 0)
		wanted = Max(wanted, 1);

	/* If the job is short of workers, the launcher knows already. */
	if (crew_wake(slot, wanted) > 0 && slot->shortage == SHORTAGE_NONE)
		shared_wake_launcher();
}

void
crew_dismiss(Worker *worker)
{
	worker->dismissed = true;
	governor_interrupt(worker);
	if (worker->proc)
		SetLatch(&worker->proc->procLatch);
}

/* Interrupts its running task.  See stop.c. */
void
crew_stop_worker(Worker *worker)
{
	worker->stop = STOP_CANCEL;
	if (worker->proc)
		kill(worker->proc->pid, SIGUSR2);
}

void
crew_stop(JobSlot *slot)
{
	dlist_iter iter;

	if (slot->crew)
		dlist_foreach (iter, &slot->crew->workers)
			crew_stop_worker(worker_of(iter));
}
