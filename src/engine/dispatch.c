/*
 * dispatch.c
 *		Handing tasks to the workers of a job.
 *
 * Whoever makes tasks ready announces their ids, after committing, by adding
 * them to the slot's unread spans.  A worker that finds the ring running low
 * reads those spans from the table into it.  So dead rows are never passed a
 * second time, and a late commit of low ids is just one more span.
 *
 * A task is in the ring or with a worker at most once, which keeps its attempts
 * from overlapping.  Spans may name a task again, though.  The reader leaves
 * out what is in the ring, since whoever takes it will look at the row afresh;
 * a worker that holds such a task is asked to look at it once more.
 */
#include "postgres.h"

#include "compat.h"
#include "engine/crew.h"
#include "engine/dispatch.h"
#include "engine/transaction.h"

constexpr int BATCH_SIZE = RING_SIZE / 2;
constexpr int RUN_LENGTH = 128;

/* One refill of the ring. */
typedef struct Reading
{
	Spans spans;
	int64 *known; /* ids in the ring or with a worker, sorted */
	int nknown;
	Ticket tickets[BATCH_SIZE];
	int count;
} Reading;

static bool
ring_has_ticket(const Crew *crew, uint64 at)
{
	return at >= crew->taken && at < crew->added &&
		   crew->ring[at % RING_SIZE].id > 0;
}

static int
compare_ids(const void *a, const void *b)
{
	int64 left = *(const int64 *) a;
	int64 right = *(const int64 *) b;

	return (left > right) - (left < right);
}

/*
 * The ring comes first: a ticket that a worker takes meanwhile is then seen
 * twice, rather than not at all.
 */
static void
reading_list_known(Reading *reading, JobSlot *slot)
{
	Crew *crew = slot->crew;
	dlist_iter iter;
	uint64 taken;

	reading->known = palloc((RING_SIZE + slot->nworkers) * sizeof(int64));

	SpinLockAcquire(&crew->mutex);
	taken = crew->taken;
	SpinLockRelease(&crew->mutex);

	/* Only the reader adds to the ring. */
	for (uint64 i = taken; i < crew->added; i++)
	{
		int64 id = crew->ring[i % RING_SIZE].id;

		if (spans_contain(&reading->spans, id))
			reading->known[reading->nknown++] = id;
	}

	dlist_foreach (iter, &crew->workers)
	{
		Worker *worker = worker_of(iter);

		SpinLockAcquire(&crew->mutex);
		if (worker->ticket.id &&
			spans_contain(&reading->spans, worker->ticket.id))
		{
			reading->known[reading->nknown++] = worker->ticket.id;
			worker->recheck = true;
		}
		SpinLockRelease(&crew->mutex);
	}
}

/* Takes the unread spans, unless there are none or someone else is reading. */
static bool
reading_begin(Reading *reading, Worker *me)
{
	JobSlot *slot = me->slot;
	Crew *crew = slot->crew;
	bool mine;

	reading->nknown = reading->count = 0;

	shared_lock();
	mine = !crew->reader && slot->unread.count > 0 &&
		   crew_backlog(slot) <= RING_SIZE - BATCH_SIZE;
	if (mine)
	{
		crew->reader = me;
		crew->reading_from = slot->unread.spans[0].first;
		reading->spans = slot->unread;
		slot->unread.count = 0;
		if (reading->spans.spans[0].first <= crew->highest)
			reading_list_known(reading, slot);
	}
	shared_unlock();

	if (reading->nknown > 0)
		qsort(reading->known, reading->nknown, sizeof(int64), compare_ids);
	return mine;
}

/* Reads from the start of the span, and shortens it by what was read. */
static void
reading_read(Reading *reading, const Job *job, Span *span)
{
	Ticket *found = &reading->tickets[reading->count];
	int room = BATCH_SIZE - reading->count;
	int count = task_read_tickets(job, span->first, span->last, found, room);

	if (count < room)
		span->last = -1;
	else
		span->first = found[count - 1].id + 1;

	for (int i = 0; i < count; i++)
		if (reading->nknown == 0 ||
			!bsearch(&found[i].id, reading->known, reading->nknown,
					 sizeof(int64), compare_ids))
			reading->tickets[reading->count++] = found[i];
}

static void
reading_end(Reading *reading, JobSlot *slot)
{
	Crew *crew = slot->crew;

	for (int i = 0; i < reading->count; i++)
		crew->ring[(crew->added + i) % RING_SIZE] = reading->tickets[i];

	shared_lock();
	SpinLockAcquire(&crew->mutex);
	crew->added += reading->count;
	SpinLockRelease(&crew->mutex);

	if (reading->count > 0)
		crew->highest =
			Max(crew->highest, reading->tickets[reading->count - 1].id);
	for (int i = 0; i < reading->spans.count; i++)
		if (reading->spans.spans[i].first <= reading->spans.spans[i].last)
			spans_add(&slot->unread, reading->spans.spans[i]);
	slot->queued =
		slot->unread.count > 0 ? Max(0, slot->queued - reading->count) : 0;
	crew->reader = nullptr;

	/* The first ticket is for the reader. */
	if (crew_backlog(slot) > 1)
		crew_muster(slot);
	shared_unlock();
}

/* If the ring is running low, and there is more to read. */
void
dispatch_refill(Worker *me, const Job *job)
{
	Crew *crew = me->slot->crew;
	Reading reading;

	/* Unlocked peeks: a worker looks properly before it sleeps. */
	if (me->slot->unread.count == 0 || crew->reader ||
		crew->added - crew->taken >= RING_SIZE - BATCH_SIZE ||
		!reading_begin(&reading, me))
		return;

	transaction_begin();
	for (int i = 0; i < reading.spans.count && reading.count < BATCH_SIZE; i++)
		reading_read(&reading, job, &reading.spans.spans[i]);
	transaction_commit();

	reading_end(&reading, me->slot);
}

/*
 * Workers that took very brief tasks by turns would fight over the same pages.  So
 * each takes a run of neighbours.  The run is not its own: one that it leaves
 * unfinished comes to the head of the ring, where anyone takes it.
 */
static uint64
run_next(Crew *crew, Worker *me)
{
	uint64 at = me->position + 1;

	if (at % RUN_LENGTH == 0 || !ring_has_ticket(crew, at))
	{
		at = Max(crew->next_run, TYPEALIGN64(RUN_LENGTH, crew->taken));
		if (at + RUN_LENGTH > crew->added)
			return crew->taken;
		crew->next_run = at + RUN_LENGTH;
	}
	return ring_has_ticket(crew, at) ? at : crew->taken;
}

/* The worker holds the task until dispatch_release. */
bool
dispatch_next(Worker *me, Ticket *ticket)
{
	Crew *crew = me->slot->crew;

	SpinLockAcquire(&crew->mutex);
	if (!me->ticket.id && crew->taken < crew->added)
		crew_take_ticket(me, me->brisk ? run_next(crew, me) : crew->taken);
	me->recheck = false;
	*ticket = me->ticket;
	SpinLockRelease(&crew->mutex);

	return ticket->id != 0;
}

/*
 * If the task needs another look, by the reader's word or by the worker's (who
 * then passes the ticket), it is kept, and dispatch_next returns it again.
 */
void
dispatch_release(Worker *me, const Ticket *again)
{
	Crew *crew = me->slot->crew;

	SpinLockAcquire(&crew->mutex);
	if (again)
		me->ticket = *again;
	else if (!me->recheck)
	{
		me->ticket.id = 0;
		crew->done++;
		crew->work += Max(1, me->weight);
	}
	SpinLockRelease(&crew->mutex);
}

/* The ring is nearly always in order.  If it is not, we may just miss. */
static bool
ring_contains(Crew *crew, int64 id)
{
	uint64 low;
	uint64 high;
	bool found = false;

	SpinLockAcquire(&crew->mutex);
	for (low = crew->taken, high = crew->added; low < high && !found;)
	{
		uint64 middle = low + (high - low) / 2;
		int64 other = crew->ring[middle % RING_SIZE].id;

		found = other == id;
		if (i64abs(other) < id)
			low = middle + 1;
		else
			high = middle;
	}
	SpinLockRelease(&crew->mutex);
	return found;
}

/* Announces a task of the worker's own job, unless it will come up anyway. */
void
dispatch_offer(Worker *me, int64 id)
{
	if (ring_contains(me->slot->crew, id))
		return;
	shared_lock();
	spans_add(&me->slot->unread, (Span){id, id});
	shared_unlock();
}

/* Announces a task again in a moment. */
void
dispatch_defer(Worker *me, int64 id)
{
	JobSlot *slot = me->slot;
	TimestampTz due =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), DEFER_MS);

	shared_lock();
	spans_add(&slot->deferred, (Span){id, id});
	slot->timer = Min(slot->timer, due);
	shared_wake_launcher();
	shared_unlock();
}
