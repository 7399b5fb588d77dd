/*
 * wakeup.c
 *		Telling shared memory what a transaction did, when it commits.
 *
 * A needless wakeup only costs a look at the tables, so a subtransaction that
 * rolls back takes with it just those that would do harm or start a process.
 *
 * A prepared transaction leaves its wakeups in shared memory, for the backend
 * that commits it.  Where they do not fit, or were lost in a restart, that
 * backend asks for a sweep.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/twophase.h"
#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/crew.h"
#include "engine/deadline.h"
#include "engine/holder.h"
#include "engine/wakeup.h"

constexpr int WAKE_TASKS = 1 << 7;
constexpr int WAKE_TIMER = 1 << 8;

/* These are about the job's workers: a job with no slot needs none for them. */
constexpr int WAKE_PASSIVE = WAKE_CHANGED | WAKE_STOP | WAKE_HALT;

constexpr int MAX_PREPARED_WAKEUPS = 16;

typedef struct Wakeup
{
	JobKey key;
	Oid owner;
	int64 parent;
	bool may_wait;
	int flags;
	Span tasks;
	int64 count; /* of announcements */
	TimestampTz due;
	TimestampTz deadline;		   /* in case no worker comes to read it */
	SubTransactionId subxact;	   /* the first to ask for anything */
	SubTransactionId stop_subxact; /* the first to stop or purge */
} Wakeup;

typedef struct Prepared
{
	TransactionId xid; /* invalid: unused */
	int count;		   /* -1: unknown */
	Wakeup wakeups[MAX_PREPARED_WAKEUPS];
} Prepared;

static List *pending; /* of Wakeup, by job, in TopTransactionContext */
static bool pending_sweep;
static Prepared *prepared; /* shared */

/* Finished ones stay until wakeup_finish_prepared, hence the room to spare. */
#define NPREPARED (2 * max_prepared_xacts)

/* How many of the pending wakeups are for this job or an older one. */
static int
wakeup_position(int64 job)
{
	int low = 0;
	int high = list_length(pending);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (((Wakeup *) list_nth(pending, middle))->key.id <= job)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static Wakeup *
wakeup_for(const Job *job)
{
	JobKey key = shared_key(job->id);
	int position = wakeup_position(job->id);
	Wakeup *wakeup = position > 0 ? list_nth(pending, position - 1) : nullptr;
	MemoryContext outer;

	if (wakeup && job_key_equal(&wakeup->key, &key))
		return wakeup;

	outer = MemoryContextSwitchTo(TopTransactionContext);
	wakeup = palloc(sizeof(Wakeup));
	*wakeup = (Wakeup){.key = key,
					   .owner = job->owner,
					   .parent = job->parent,
					   .may_wait = !job->atomic,
					   .tasks = {PG_INT64_MAX, 0},
					   .due = NEVER,
					   .subxact = GetCurrentSubTransactionId()};
	pending = list_insert_nth(pending, position, wakeup);
	MemoryContextSwitchTo(outer);
	return wakeup;
}

void
wakeup_job(const Job *job, int flags)
{
	Wakeup *wakeup = wakeup_for(job);

	if ((flags & (WAKE_STOP | WAKE_PURGE)) && !wakeup->stop_subxact)
		wakeup->stop_subxact = GetCurrentSubTransactionId();
	if (flags & WAKE_CHANGED)
		wakeup->deadline = deadline_of(job);
	wakeup->flags |= flags;
}

/* These tasks need a worker. */
void
wakeup_tasks(const Job *job, int64 first, int64 last)
{
	Wakeup *wakeup = wakeup_for(job);

	wakeup->flags |= WAKE_TASKS;
	wakeup->count++;
	wakeup->tasks.first = Min(wakeup->tasks.first, first);
	wakeup->tasks.last = Max(wakeup->tasks.last, last);
}

/* A task is delayed until then. */
void
wakeup_at(const Job *job, TimestampTz due)
{
	Wakeup *wakeup = wakeup_for(job);

	wakeup->flags |= WAKE_TIMER;
	wakeup->due = Min(wakeup->due, due);
}

/* Pointers to the ids of jobs with changes that workers cannot see yet. */
List *
wakeup_list_pending(void)
{
	List *ids = NIL;
	ListCell *cell;

	foreach (cell, pending)
		ids = lappend(ids, &((Wakeup *) lfirst(cell))->key.id);
	return ids;
}

static JobSlot *
wakeup_slot(const Wakeup *wakeup)
{
	JobSlot *slot = slot_find(&wakeup->key);
	JobKey parent_key = wakeup->key;
	JobSlot *parent;

	if (slot || (wakeup->flags & ~WAKE_PASSIVE) == 0)
		return slot;

	slot = slot_create(&wakeup->key, wakeup->owner, false);
	if (!slot)
	{
		shared->overflow = true;
		shared->swept = false;
		shared_wake_launcher();
		return nullptr;
	}

	slot->may_wait = wakeup->may_wait;

	/* Otherwise the first worker finds the parent. */
	parent_key.id = wakeup->parent;
	parent = slot_find(&parent_key);
	if (parent)
		slot_adopt(parent, slot);
	return slot;
}

/* Reaches the descendants that this transaction could not see, too. */
static void
wakeup_family(JobSlot *head, int flags)
{
	dlist_iter iter;

	dlist_foreach (iter, &shared->slots)
	{
		JobSlot *slot = head->nchildren > 0 ? slot_of(iter) : head;

		if (slot_descends(slot, head))
		{
			slot->changed = ++shared->clock;
			slot->retry_at = slot->outage_since = 0;
			if (flags & WAKE_STOP)
				crew_stop(slot);
			crew_wake(slot, INT_MAX);
		}
		if (head->nchildren == 0)
			break;
	}
	shared_wake_launcher();
}

/* A job with no slot has waiters too. */
static void
wakeup_waiters(const JobKey *key)
{
	JobSlot stand_in = {.key = *key};

	shared_wake_waiters(&stand_in);
}

static void
wakeup_deliver(const Wakeup *wakeup)
{
	JobSlot *slot = wakeup_slot(wakeup);

	if (wakeup->flags & WAKE_CHANGED)
		wakeup_waiters(&wakeup->key);
	if (!slot)
		return;

	if (wakeup->flags & WAKE_CHANGED)
	{
		slot->deadline = wakeup->deadline;
		wakeup_family(slot, wakeup->flags);
	}
	if (wakeup->flags & WAKE_HALT)
		holder_dismiss(slot);
	if (wakeup->flags & WAKE_TIDY)
	{
		slot->untidy = true;
		shared_wake_launcher();
	}
	if (wakeup->flags & WAKE_PURGE)
		slot->errand = ERRAND_PURGE;
	if (wakeup->flags & WAKE_SETTLE)
		slot->unsettled = true;
	if (wakeup->flags & WAKE_RESCAN)
		slot_rescan(slot);
	if (wakeup->flags & WAKE_TASKS)
		spans_add(&slot->unread, wakeup->tasks);
	slot->queued += wakeup->count;
	if (!slot->crew || wakeup->tasks.first <= slot->crew->highest)
		slot->rewound = ++shared->clock;
	if (wakeup->due < slot->timer)
	{
		slot->timer = wakeup->due;
		shared_wake_launcher();
	}
	if ((wakeup->flags & (WAKE_SETTLE | WAKE_RESCAN | WAKE_TASKS)) &&
		(slot->active || slot_is_stale(slot)))
		crew_muster(slot);
}

/* The entry for a transaction: the one that it has, or a new one. */
static Prepared *
prepared_enter(TransactionId xid)
{
	Prepared *entry = nullptr;

	for (int i = 0; i < NPREPARED; i++)
	{
		if (prepared[i].xid == xid)
			return &prepared[i];
		if (!TransactionIdIsValid(prepared[i].xid))
			entry = &prepared[i];
	}
	if (entry)
	{
		entry->xid = xid;
		entry->count = -1;
	}
	return entry;
}

/* Before PREPARE, while it can still fail. */
static void
wakeup_prepare(void)
{
	TransactionId xid = GetTopTransactionId();
	Prepared *entry;

	wakeup_finish_prepared();
	shared_lock();
	entry = prepared_enter(xid);
	if (entry && !pending_sweep && list_length(pending) <= MAX_PREPARED_WAKEUPS)
	{
		entry->count = list_length(pending);
		for (int i = 0; i < entry->count; i++)
			entry->wakeups[i] = *(Wakeup *) list_nth(pending, i);
	}
	shared_unlock();

	if (!entry)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY),
				errmsg("maximum number of prepared transactions reached"),
				errhint("Increase max_prepared_transactions."));
}

/* For a transaction that may have been prepared before the server started. */
void
wakeup_watch_prepared(TransactionId xid)
{
	shared_lock();
	prepared_enter(xid);
	shared_unlock();
}

static void
rescans_forget(void)
{
	dlist_iter iter;

	dlist_foreach (iter, &shared->slots)
		slot_of(iter)->rescanned = false;
}

/*
 * The transaction may date from before the server's start, and be unknown until
 * the sweep has been here.  That will find its tasks, but earlier rescans did not.
 */
void
wakeup_after_prepared(void)
{
	wakeup_finish_prepared();
	shared_lock();
	if (!shared->swept)
		rescans_forget();
	shared_unlock();
}

/* Any job may have tasks that nobody has announced. */
static void
wakeup_all(void)
{
	rescans_forget();
	shared->sweep_wanted = true;
	shared->swept = false;
	shared_wake_launcher();
}

/* The transaction lets jobs run that nobody could read until now. */
void
wakeup_every_job(void)
{
	pending_sweep = true;
}

/* Delivers the wakeups of prepared transactions that have committed. */
void
wakeup_finish_prepared(void)
{
	for (int i = 0; i < NPREPARED; i++)
	{
		Prepared *entry = &prepared[i];
		TransactionId xid = entry->xid;
		bool committed;

		if (!TransactionIdIsValid(xid) || TransactionIdIsInProgress(xid))
			continue;

		/* A PREPARE that failed at the last moment may be long forgotten. */
		committed =
			!TransactionIdPrecedes(xid, TransamVariables->oldestClogXid) &&
			TransactionIdDidCommit(xid);

		shared_lock();
		if (entry->xid == xid)
		{
			for (int j = 0; committed && j < entry->count; j++)
				wakeup_deliver(&entry->wakeups[j]);
			if (committed && entry->count < 0)
				wakeup_all();
			entry->xid = InvalidTransactionId;
		}
		shared_unlock();
	}
}

static void
wakeup_commit(void)
{
	ListCell *cell;

	shared_lock();
	foreach (cell, pending)
		wakeup_deliver(lfirst(cell));
	if (pending_sweep)
		wakeup_all();
	shared_unlock();
}

static void
wakeup_on_xact(XactEvent event, void *arg)
{
	if ((pending == NIL && !pending_sweep) || event == XACT_EVENT_PRE_COMMIT)
		return;

	if (event == XACT_EVENT_PRE_PREPARE)
		wakeup_prepare();
	else if (event == XACT_EVENT_COMMIT)
		wakeup_commit();
	pending = NIL;
	pending_sweep = false;
}

/* Whatever has an id as high as the aborted subtransaction's ran inside it. */
static void
wakeup_on_subxact(SubXactEvent event, SubTransactionId aborted,
				  SubTransactionId parent, void *arg)
{
	ListCell *cell;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;

	foreach (cell, pending)
	{
		Wakeup *wakeup = lfirst(cell);

		if (wakeup->subxact >= aborted)
			pending = foreach_delete_current(pending, cell);
		else if (wakeup->stop_subxact >= aborted)
		{
			wakeup->flags &= ~(WAKE_STOP | WAKE_PURGE);
			wakeup->stop_subxact = InvalidSubTransactionId;
		}
	}
}

void
wakeup_init(void)
{
	RegisterXactCallback(wakeup_on_xact, nullptr);
	RegisterSubXactCallback(wakeup_on_subxact, nullptr);
}

Size
wakeup_shmem_size(void)
{
	return mul_size(NPREPARED + 1, sizeof(Prepared));
}

void
wakeup_shmem_init(void *space)
{
	prepared = space;
}
