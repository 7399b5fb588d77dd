/*
 * load.c
 *		A worker's copy of its job.
 *
 * A commit that changes a job only marks its slot as stale.  Workers then read
 * the tables and publish what they found, so shared memory cannot end up with
 * an older truth than the tables, in whatever order wakeups arrive.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "engine/deadline.h"
#include "engine/governor.h"
#include "engine/holder.h"
#include "engine/identity.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/load.h"
#include "engine/transaction.h"

bool
load_is_stale(const Load *load, const JobSlot *slot)
{
	return load->clock < slot->changed || identity_is_in_doubt();
}

/* The job and its ancestors, oldest first; or NIL if the job is gone. */
static List *
lineage_read(const JobKey *key)
{
	List *lineage = NIL;
	Job *job;

	if (!store_exists(DEBUG1) || job_store() != key->store)
		return NIL;

	job = job_find(key->id);
	for (; job; job = job_find_parent(job))
		lineage = lcons(job, lineage);
	return lineage;
}

static void
lineage_pass_checks(List *lineage)
{
	for (int i = 0; i < list_length(lineage); i++)
	{
		Job *job = list_nth(lineage, i);
		Job *child =
			i + 1 < list_length(lineage) ? list_nth(lineage, i + 1) : nullptr;

		if (!kind_of(job)->passes_checks)
			continue;
		if (child && job->pause_when)
		{
			child->pause_when = job->pause_when;
			child->pause_path = job->pause_path;
		}
		if (child && job->max_lag_set_at)
		{
			child->max_lag = job->max_lag;
			child->max_lag_size = job->max_lag_size;
			child->max_lag_set_at = job->max_lag_set_at;
		}
		job->pause_when = nullptr;
		job->max_lag_set_at = 0;
	}
}

static bool
lineage_is_governed(List *lineage)
{
	ListCell *cell;

	foreach (cell, lineage)
		if (governor_is_set(lfirst(cell)))
			return true;
	return false;
}

static void
slot_publish(JobSlot *slot, const Job *job, uint64 clock)
{
	if (slot->loaded > clock)
		return;

	if (slot_is_stale(slot))
		governor_publish(slot, job);
	slot->loaded = clock;
	slot->active = job && job_is_active(job);
	slot->open = job && job_is_open(job) && job_is_unfinished(job);
	slot->deadline = job ? deadline_of(job) : NEVER;
	if (!slot->active)
		holder_dismiss(slot);
	if (!job)
		return;
	slot->may_wait = !job->atomic;
	slot->eager = kind_of(job)->eager;
	slot->limit = job->workers;
	slot->most = kind_of(job)->most_workers;
	slot->priority = job->priority;
}

/*
 * Ancestors get slots too, since their limits cover this job.  A commit could
 * not reach a slot through a link that was missing, so a new link makes it
 * stale.
 */
static void
lineage_publish(List *lineage, JobSlot *own, uint64 clock)
{
	JobSlot *parent = nullptr;
	ListCell *cell;

	if (lineage == NIL)
		slot_publish(own, nullptr, clock);

	foreach (cell, lineage)
	{
		Job *job = lfirst(cell);
		JobKey key = {own->key.database, own->key.store, job->id};
		JobSlot *slot = slot_find(&key);

		if (!slot && !(slot = slot_create(&key, job->owner, true)))
			ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
					errmsg("too many jobs are under way"));
		if (parent && !slot->parent)
		{
			slot_adopt(parent, slot);
			own->changed = ++shared->clock;
		}
		slot_publish(slot, job, clock);
		parent = slot;
	}
}

static void
load_once(Load *load, Worker *me)
{
	JobSlot *slot = me->slot;
	int64 failures = 0;
	List *lineage;

	shared_lock();
	load->clock = shared->clock;
	me->stop = STOP_NONE;
	shared_unlock();

	transaction_begin();
	identity_verify();
	lineage = lineage_read(&slot->key);
	lineage_pass_checks(lineage);
	load->job = lineage ? llast(lineage) : nullptr;
	load->lineage = lineage;
	load->governed = lineage_is_governed(lineage);
	if (load->job && job_is_active(load->job))
	{
		load->root = ((Job *) linitial(lineage))->id;
		load->depth = list_length(lineage) - 1;
		lifecycle_start(lineage);
		if (load->job->max_failures != NO_COUNT)
			failures = task_count(load->job, TASK_FAILED);
	}
	transaction_commit();

	shared_lock();
	lineage_publish(lineage, slot, load->clock);
	slot->failures = failures;
	shared_wake_launcher();
	shared_unlock();
}

/* Returns whether the job is to be run. */
bool
load_job(Load *load, Worker *me)
{
	MemoryContext outer;

	if (!load->context)
		load->context = AllocSetContextCreate(TopMemoryContext, "pg_fanout job",
											  ALLOCSET_DEFAULT_SIZES);
	outer = MemoryContextSwitchTo(load->context);
	do
	{
		MemoryContextReset(load->context);
		load_once(load, me);
	} while (load_is_stale(load, me->slot));
	MemoryContextSwitchTo(outer);

	return load->job && job_is_active(load->job);
}
