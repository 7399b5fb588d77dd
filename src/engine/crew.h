/*
 * crew.h
 *		The workers of a job: who joins, leaves, sleeps and has a seat.
 *
 * All of these need shared->lock, except where they say otherwise.
 */
#ifndef FANOUT_CREW_H
#define FANOUT_CREW_H

#include "engine/shared.h"

/* This one needs the crew's mutex instead. */
static inline void
crew_take_ticket(Worker *worker, uint64 position)
{
	Crew *crew = worker->slot->crew;

	worker->position = position;
	worker->ticket = crew->ring[position % RING_SIZE];
	crew->ring[position % RING_SIZE].id = -worker->ticket.id;
	while (crew->taken < crew->added &&
		   crew->ring[crew->taken % RING_SIZE].id < 0)
		crew->taken++;
}

extern Worker *crew_join(JobSlot *slot);
extern void crew_leave(Worker *worker);
extern void crew_return_ticket(Worker *worker);
extern bool crew_peek_ticket(Worker *worker, Ticket *ticket);
extern bool crew_reserve_ticket(Worker *worker, int64 id);

extern int crew_backlog(const JobSlot *slot);
extern int crew_limit(const JobSlot *slot);
extern bool crew_has_chores(const JobSlot *slot, TimestampTz now);
extern bool crew_has_seat(const JobSlot *slot);
extern void crew_set_state(Worker *worker, WorkerState state);

extern int crew_wake(JobSlot *slot, int count);
extern void crew_muster(JobSlot *slot);
extern void crew_dismiss(Worker *worker);
extern void crew_stop_worker(Worker *worker);
extern void crew_stop(JobSlot *slot);

#endif
