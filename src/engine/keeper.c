/*
 * keeper.c
 *		A short-lived process that looks after one database.
 *
 * It announces unfinished jobs after a restart, fails jobs whose workers cannot
 * start, and removes the rows of jobs that were dropped or have grown old.  It
 * is a superuser, and runs no user's code.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/deadline.h"
#include "engine/engine.h"
#include "engine/keeper.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/shared.h"
#include "engine/tidy.h"
#include "engine/transaction.h"
#include "engine/wakeup.h"
#include "store/grant.h"
#include "store/history.h"
#include "store/unlogged.h"

/* For one transaction */
constexpr int JOB_BATCH = 256;
constexpr int ROW_BATCH = 50000;

/* The database, or the extension in it, is gone. */
void
keeper_forget(Oid database)
{
	dlist_iter iter;

	shared_lock();
	dlist_foreach (iter, &shared->slots)
	{
		JobSlot *slot = slot_of(iter);

		if (slot->key.database == database && slot->errand != ERRAND_NONE)
		{
			slot->errand = ERRAND_NONE;
			slot->active = slot->open = slot->untidy = false;
			slot->loaded = slot->changed;
		}
	}
	shared_unlock();
}

/* Calls the action for each job in a state, a batch to a transaction. */
static void
keeper_for_each(JobState state, void (*action)(Job *job))
{
	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout batch",
							  ALLOCSET_DEFAULT_SIZES));
	int64 after = 0;
	List *jobs;

	do
	{
		ListCell *cell;

		MemoryContextReset(CurrentMemoryContext);
		transaction_begin();
		jobs = job_list_in_state(state, after, JOB_BATCH);
		foreach (cell, jobs)
		{
			after = ((Job *) lfirst(cell))->id;
			action(lfirst(cell));
		}
		transaction_commit();
	} while (jobs != NIL);
	MemoryContextDelete(MemoryContextSwitchTo(outer));
}

static void
keeper_announce(Job *job)
{
	if (job_is_active(job))
		wakeup_job(job, WAKE_CHANGED | WAKE_RESCAN);
	else if (job_needs_tidying(job))
		wakeup_job(job, WAKE_TIDY);
}

/* Comes before the jobs are read, so that no commit falls between the two. */
static void
keeper_watch_prepared(void)
{
	MemoryContext context = CurrentMemoryContext;

	transaction_begin();
	SPI_connect();
	SPI_execute("SELECT transaction FROM pg_prepared_xacts "
				"WHERE database = current_database()",
				true, 0);
	for (uint64 i = 0; i < SPI_processed; i++)
	{
		bool null;

		wakeup_watch_prepared(DatumGetTransactionId(
			SPI_getbinval(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, 1,
						  &null)));
	}
	SPI_finish();
	MemoryContextSwitchTo(context);
	wakeup_finish_prepared();
	transaction_commit();
}

/* Copies a slot of this database that has an errand and no workers. */
static bool
keeper_find_errand(JobSlot *copy)
{
	bool found = false;
	dlist_iter iter;

	shared_lock();
	dlist_foreach (iter, &shared->slots)
	{
		*copy = *slot_of(iter);
		found = copy->key.database == MyDatabaseId && !copy->crew &&
				copy->errand != ERRAND_NONE;
		if (found)
			break;
	}
	shared_unlock();
	return found;
}

static void
keeper_run_errand(const JobSlot *errand)
{
	JobSlot *slot;
	Job *job;

	transaction_begin();
	job = errand->key.store == job_store() ? job_lock(errand->key.id) : nullptr;
	if (job && job_is_active(job) && errand->errand == ERRAND_FAIL)
	{
		Failure cause = note_failure(&errand->note);

		cause.message = psprintf("could not start a worker: %s", cause.message);
		lifecycle_fail(job, &cause);
	}
	else if (job && errand->errand == ERRAND_DEADLINE &&
			 deadline_of(job) <= GetCurrentTimestamp())
		deadline_fail(job);
	else if (job && job_is_active(job))
		wakeup_job(job, WAKE_CHANGED | WAKE_RESCAN);

	if (errand->errand == ERRAND_FAIL && errand->key.store == job_store())
		tidy_conclude(errand->key.id);

	/*
	 * No worker can find out that there is nothing left to do.  We hold the
	 * job's lock, so a resume comes after this; and if our commit fails, the
	 * sweep that follows finds the job again.
	 */
	shared->keeper_done = false;
	shared_lock();
	slot = slot_find(&errand->key);
	if (slot)
	{
		slot->errand = ERRAND_NONE;
		slot->misfires = 0;
		slot->retry_at = 0;
		slot->note.code = 0;
		slot->unread.count = 0;
		slot->timer = slot->deadline = NEVER;
		slot->unsettled = slot->untidy = false;
		shared_wake_launcher();
	}
	shared_unlock();
	transaction_commit();
	shared->keeper_done = true;
}

/* A child goes with its parent, unless that may run for ever. */
static bool
parent_keeps(const Job *job)
{
	Job *parent = job_find_parent(job);
	Task task;

	return parent && (!kind_of(parent)->endless ||
					  task_find(parent, job->parent_task, &task));
}

static void
keeper_expire(Job *job)
{
	TimestampTz expiry =
		job->finished_at + fanout_keep_history * USECS_PER_MINUTE;
	Job *locked;

	keeper_announce(job);
	if (expiry > GetCurrentTimestamp() || parent_keeps(job))
		return;

	/* A queue or a flow may have been resumed meanwhile. */
	locked = job_lock(job->id);
	if (locked && locked->state == JOB_SUCCEEDED &&
		locked->finished_at == job->finished_at)
		lifecycle_drop(locked);
}

static void
keeper_prune(void)
{
	keeper_for_each(JOB_SUCCEEDED, keeper_expire);
	transaction_begin();
	kind_prune_all();
	transaction_commit();
}

static bool
job_has_workers(const Job *job)
{
	JobKey key = shared_key(job->id);
	JobSlot *slot;
	bool result;

	shared_lock();
	slot = slot_find(&key);
	result = slot && slot->crew;
	shared_unlock();
	return result;
}

/* If it is too early, an errand will bring us back. */
static void
keeper_purge(Job *job)
{
	if (job->untidy || job_has_workers(job))
		return;

	if (kind_of(job)->purge)
	{
		kind_of(job)->purge(job);
		job_save(job);
	}
	while (task_delete_some(job, ROW_BATCH) == ROW_BATCH ||
		   history_delete_some(job->id, ROW_BATCH) == ROW_BATCH)
	{
		transaction_commit();
		transaction_begin();
	}
	unlogged_forget(job->id);
	grant_forget(job->id);
	job_delete(job->id);
}

void
fanout_keeper_main(Datum arg)
{
	bool sweep = MyBgworkerEntry->bgw_extra[0];
	bool installed;
	JobSlot errand;

	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	transaction_timeout_lift();
	BackgroundWorkerInitializeConnectionByOid(DatumGetObjectId(arg), InvalidOid,
											  BGWORKER_BYPASS_ALLOWCONN);
	MemoryContextSwitchTo(TopMemoryContext);

	/* Other databases are waiting their turn. */
	SetConfigOption("lock_timeout", "1s", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("search_path", "pg_catalog", PGC_SUSET, PGC_S_OVERRIDE);

	transaction_begin();
	installed = store_exists(sweep ? WARNING : DEBUG1);
	transaction_commit();

	if (sweep && max_prepared_xacts > 0)
		keeper_watch_prepared();
	if (!installed)
	{
		keeper_forget(MyDatabaseId);
		shared->keeper_done = true;
		return;
	}

	if (sweep)
	{
		keeper_for_each(JOB_RUNNING, keeper_announce);
		keeper_for_each(JOB_PENDING, keeper_announce);
		keeper_for_each(JOB_FAILED, keeper_announce);
		keeper_for_each(JOB_CANCELLED, keeper_announce);
		keeper_for_each(JOB_DROPPED, keeper_announce);
	}
	shared->keeper_done = true;

	if (!keeper_find_errand(&errand))
		keeper_prune();
	while (keeper_find_errand(&errand))
		keeper_run_errand(&errand);
	keeper_for_each(JOB_DROPPED, keeper_purge);
}
