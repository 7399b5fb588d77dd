/*
 * holder.c
 *		A process that keeps a job's snapshots open.
 *
 * A snapshot lasts only as long as its transaction, and a worker commits after
 * each task.  So a task may appoint its own worker to be the job's holder.  That
 * worker then leaves the pool, takes a snapshot here, lets the kind take others
 * elsewhere, and sleeps.  Since the process is there already, a holder never has
 * to wait for one.  It takes no locks, so nothing can queue behind it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "storage/procarray.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/holder.h"
#include "engine/kind.h"
#include "engine/pool.h"
#include "engine/process.h"
#include "engine/transaction.h"

constexpr int AWAIT_POLL_MS = 1;

/* What a holder shows, in a segment of dynamic shared memory. */
typedef struct Exhibit
{
	int64 id;
	Size message; /* the offset, in data, of what the kind has to say */

	/* Begins with the snapshot, if there is one */
	char data[FLEXIBLE_ARRAY_MEMBER];
} Exhibit;

static JobKey my_job;
static int64 my_id; /* 0: we are no holder */

/* Needs the lock. */
void
holder_dismiss(JobSlot *slot)
{
	if (slot->holder.proc)
		SetLatch(&slot->holder.proc->procLatch);
	slot->holder = (Holder){};
}

/* Needs the lock.  The job's slot, if we are still its holder. */
static JobSlot *
holder_slot(void)
{
	JobSlot *slot = slot_find(&my_job);

	return slot && slot->holder.proc == MyProc ? slot : nullptr;
}

static void
holder_exit(int code, Datum arg)
{
	JobSlot *slot;

	LWLockReleaseAll();
	shared_lock();
	if ((slot = holder_slot()) != nullptr)
		holder_dismiss(slot);
	shared_unlock();
}

/* Needs the lock.  Holders must leave at least as many processes to run tasks. */
static bool
holders_have_room(void)
{
	int room = pool_capacity();
	dlist_iter iter;

	dlist_foreach (iter, &shared->slots)
	{
		room -=
			slot_of(iter)->waiting + (slot_of(iter)->holder.proc != nullptr);
	}
	return room >= 2;
}

/*
 * This worker will be the job's holder, in place of any other, when its attempt
 * is over.  Returns false if it cannot be spared now.
 */
bool
holder_appoint(const Job *job)
{
	JobSlot *slot;

	my_job = shared_key(job->id);
	shared_lock();
	slot = slot_find(&my_job);
	holder_dismiss(slot);
	slot->holder.refused = !holders_have_room();
	if (slot->active && !slot->holder.refused)
	{
		my_id = GetCurrentTimestamp();
		slot->holder = (Holder){.proc = MyProc, .id = my_id};
	}
	shared_unlock();

	if (my_id)
		before_shmem_exit(holder_exit, 0);
	return my_id != 0;
}

bool
holder_is_appointed(void)
{
	return my_id != 0;
}

void
holder_release(const Job *job)
{
	JobKey key = shared_key(job->id);

	shared_lock();
	holder_dismiss(slot_find(&key));
	shared_unlock();
}

static Holder
holder_find(const Job *job)
{
	JobKey key = shared_key(job->id);
	Holder holder;

	shared_lock();
	holder = slot_find(&key)->holder;
	shared_unlock();
	return holder;
}

/* Returns NULL if the holder has gone. */
static dsm_segment *
exhibit_attach(const Holder *holder)
{
	dsm_segment *segment =
		holder->exhibit ? dsm_attach(holder->exhibit) : nullptr;

	if (!segment ||
		((Exhibit *) dsm_segment_address(segment))->id == holder->id)
		return segment;
	dsm_detach(segment);
	return nullptr;
}

/* Until the job's holder is ready.  Returns its id, or 0 if there is none. */
int64
holder_await(const Job *job, char **message)
{
	dsm_segment *segment;
	Exhibit *exhibit;
	Holder holder;

	while (holder = holder_find(job), holder.proc && !holder.exhibit)
		process_sleep_until(
			TimestampTzPlusMilliseconds(GetCurrentTimestamp(), AWAIT_POLL_MS));
	if (!(segment = exhibit_attach(&holder)))
		return 0;

	exhibit = dsm_segment_address(segment);
	*message = pstrdup(exhibit->data + exhibit->message);
	dsm_detach(segment);
	return holder.id;
}

/*
 * That holder's snapshot of this server, or NULL if it is lost.  It is good until
 * the caller unregisters it, whatever becomes of the holder.
 */
Snapshot
holder_snapshot(const Job *job, int64 id)
{
	Holder holder = holder_find(job);
	dsm_segment *segment = holder.id == id ? exhibit_attach(&holder) : nullptr;
	Snapshot snapshot;
	Exhibit *exhibit;

	if (!segment)
		return nullptr;
	exhibit = dsm_segment_address(segment);
	snapshot = exhibit->message > 0
				   ? RegisterSnapshot(RestoreSnapshot(exhibit->data))
				   : nullptr;
	dsm_detach(segment);

	/* A holder gives up its place before its snapshot. */
	if (snapshot &&
		!(ProcArrayInstallRestoredXmin(snapshot->xmin, holder.proc) &&
		  holder_find(job).id == id))
	{
		UnregisterSnapshot(snapshot);
		return nullptr;
	}
	return snapshot;
}

static dsm_handle
exhibit_create(const char *message, Snapshot snapshot)
{
	Size offset = snapshot ? EstimateSnapshotSpace(snapshot) : 0;
	dsm_segment *segment =
		dsm_create(sizeof(Exhibit) + offset + strlen(message) + 1, 0);
	Exhibit *exhibit = dsm_segment_address(segment);

	exhibit->id = my_id;
	exhibit->message = offset;
	if (snapshot)
		SerializeSnapshot(snapshot, exhibit->data);
	memcpy(exhibit->data + offset, message, strlen(message) + 1);
	return dsm_segment_handle(segment);
}

/* Returns false if we are not wanted any more. */
static bool
holder_publish(dsm_handle exhibit)
{
	JobSlot *slot;

	shared_lock();
	if ((slot = holder_slot()) != nullptr)
		slot->holder.exhibit = exhibit;
	shared_unlock();
	return slot != nullptr;
}

/* The rest of the life of a worker that has left its crew. */
void
holder_main(const Job *job)
{
	bool here = false;
	dsm_handle exhibit;
	char *message;

	SetConfigOption("application_name",
					psprintf("pg_fanout job " INT64_FORMAT " snapshot",
							 job->id),
					PGC_USERSET, PGC_S_OVERRIDE);
	transaction_start();
	message = kind_of(job)->hold(job, &here);
	InvalidateCatalogSnapshot();
	if (here)
		PushActiveSnapshot(GetTransactionSnapshot());
	exhibit = exhibit_create(message, here ? GetActiveSnapshot() : nullptr);

	pgstat_report_activity(STATE_IDLEINTRANSACTION, "");
	while (holder_publish(exhibit))
		process_sleep_until(NEVER);
}
