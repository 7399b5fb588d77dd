/*
 * launcher.c
 *		The process that starts all the others.
 *
 * It is connected to no database and runs no user's code.  It sleeps until
 * something changes or is due, then tends the job slots, shares out the pool,
 * and starts the workers that are missing.  It can die at any moment: workers
 * go on without it, and the next one finds everything in shared memory.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "compat.h"
#include "engine/crew.h"
#include "engine/deadline.h"
#include "engine/governor.h"
#include "engine/launcher.h"
#include "engine/pool.h"
#include "engine/process.h"
#include "engine/rounds.h"
#include "engine/transaction.h"

/* Nothing tells us when another's process ends, or a job's turn does. */
constexpr int SHORTAGE_POLL_MS = 100;

/* So long, requests to a paused queue start no worker to find that out. */
constexpr int PAUSED_SLOT_MS = 10000;

/* Of the process last started for each worker slot. */
static BackgroundWorkerHandle **handles;

void
launcher_register(void)
{
	BackgroundWorker entry;

	process_describe(&entry, "launcher");
	entry.bgw_restart_time = 1;
	RegisterBackgroundWorker(&entry);
}

static void
launcher_exit(int code, Datum arg)
{
	LWLockReleaseAll();
	shared_lock();
	shared->launcher = nullptr;
	shared_unlock();
}

/*
 * Frees the slots of workers that never came: the fork failed, or the launcher
 * that reserved them is gone.  One that comes late finds another generation.
 */
static void
launcher_reclaim(TimestampTz now)
{
	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state == WORKER_STARTING && !worker->proc &&
			(!handles[i] || process_has_stopped(handles[i])))
		{
			worker->slot->retry_at =
				TimestampTzPlusMilliseconds(now, SHORTAGE_POLL_MS);
			crew_leave(worker);
		}
	}
}

static bool
slot_is_spent(const JobSlot *slot, TimestampTz now)
{
	if (slot->crew || slot->untidy || slot->nchildren > 0 ||
		slot->errand != ERRAND_NONE || governor_needs_slot(slot, now))
		return false;
	if (!slot->active && !slot_is_stale(slot))
		return !slot->open ||
			   TimestampDifferenceExceeds(slot->served_at, now, PAUSED_SLOT_MS);
	return slot->unread.count == 0 && slot->timer == NEVER &&
		   slot->deadline == NEVER && !slot->unsettled;
}

static TimestampTz
sooner(TimestampTz next, TimestampTz event, TimestampTz now)
{
	return event > now ? Min(next, event) : next;
}

/* Returns when the next thing is due. */
static TimestampTz
launcher_tend_slots(TimestampTz now)
{
	TimestampTz next = NEVER;
	dlist_mutable_iter iter;

	dlist_foreach_modify (iter, &shared->slots)
	{
		JobSlot *slot = slot_of(iter);

		if (slot_is_spent(slot, now))
		{
			if (slot->parent)
				next = now;
			slot_free(slot);
			continue;
		}
		if (slot->deadline <= now && slot->errand == ERRAND_NONE)
		{
			deadline_strike(slot);
			next = now;
		}
		next = sooner(next, slot->deadline, now);
		if (slot->crew)
			next = sooner(next, climb_tick(slot, now), now);
		next = sooner(next, governor_tend(slot, now), now);
		next = sooner(next, slot->timer, now);
		next = sooner(next, slot->retry_at, now);
	}
	return next;
}

/* A role that is gone "can": connecting as it gives the right error. */
static bool
role_can_login(Oid role)
{
	HeapTuple tuple = SearchSysCache1(AUTHOID, ObjectIdGetDatum(role));
	bool result = true;

	if (tuple)
	{
		result = ((Form_pg_authid) GETSTRUCT(tuple))->rolcanlogin;
		ReleaseSysCache(tuple);
	}
	return result;
}

/* Until its process comes, only the launcher touches a reserved worker. */
static bool
launcher_start_worker(Worker *worker)
{
	int index = (int) (worker - shared->workers);
	BackgroundWorker entry;

	if (handles[index])
		pfree(handles[index]);

	transaction_begin();
	worker->can_login = role_can_login(worker->slot->owner);
	transaction_commit();

	process_describe(&entry, "worker");
	snprintf(entry.bgw_name, BGW_MAXLEN,
			 "pg_fanout worker for job " INT64_FORMAT, worker->slot->key.id);
	entry.bgw_main_arg = Int32GetDatum(index);
	memcpy(entry.bgw_extra, &worker->generation, sizeof(uint32));
	handles[index] = process_start(&entry);
	if (handles[index])
		return true;

	/* Trying again at once would spin, so the wakeup is swallowed. */
	shared_lock();
	shared->launcher = nullptr;
	worker->slot->shortage = SHORTAGE_PROCESSES;
	crew_leave(worker);
	shared->launcher = MyProc;
	shared_unlock();
	return false;
}

/* Returns when to come back, at the latest. */
static TimestampTz
launcher_cycle(void)
{
	TimestampTz now = GetCurrentTimestamp();
	bool keeper_waits = false;
	TimestampTz next = rounds_continue(now, &keeper_waits);
	bool short_of_workers = keeper_waits;
	TimestampTz tended;
	List *joined;
	ListCell *cell;

	shared_lock();
	launcher_reclaim(now);
	tended = launcher_tend_slots(now);
	next = Min(next, tended);
	joined = pool_share(keeper_waits, now, &short_of_workers);
	shared_unlock();

	foreach (cell, joined)
		if (!launcher_start_worker(lfirst(cell)))
			short_of_workers = true;

	if (short_of_workers)
		next = Min(next, TimestampTzPlusMilliseconds(now, SHORTAGE_POLL_MS));
	return next;
}

void
fanout_launcher_main(Datum arg)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "pg_fanout launcher",
							  ALLOCSET_DEFAULT_SIZES);

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	pqsignal(SIGINT, SIG_IGN);
	BackgroundWorkerUnblockSignals();
	transaction_timeout_lift();
	BackgroundWorkerInitializeConnection(nullptr, nullptr, 0);

	handles = MemoryContextAllocZero(TopMemoryContext,
									 max_worker_processes * sizeof(void *));

	on_shmem_exit(launcher_exit, 0);
	shared_lock();
	shared->launcher = MyProc;
	shared->sweep_wanted = true;
	shared_unlock();

	for (;;)
	{
		MemoryContextSwitchTo(context);
		process_handle_signals();
		process_sleep_until(launcher_cycle());
		MemoryContextReset(context);
	}
}
