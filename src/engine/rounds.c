/*
 * rounds.c
 *		Which database the launcher sends the keeper to, and when.
 *
 * One keeper runs at a time.  Errands for single jobs come first.  A sweep
 * visits every database to find its unfinished jobs: when the launcher starts,
 * and whenever a wakeup may have been lost.  Once an hour the keeper goes round
 * just to prune.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "engine/engine.h"
#include "engine/keeper.h"
#include "engine/process.h"
#include "engine/rounds.h"
#include "engine/shared.h"
#include "engine/transaction.h"

constexpr int RETRY_MS = 1000;

static BackgroundWorkerHandle *keeper;
static Oid visited; /* by that keeper */

/* Oids of databases, in TopMemoryContext */
static List *to_sweep;
static List *to_prune;

static TimestampTz pruned_at;
static TimestampTz retry_at;

static void
list_databases(List **list)
{
	MemoryContext outer;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	list_free(*list);
	*list = NIL;

	transaction_begin();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, nullptr);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != nullptr)
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		outer = MemoryContextSwitchTo(TopMemoryContext);
		if (form->datallowconn)
			*list = lappend_oid(*list, form->oid);
		MemoryContextSwitchTo(outer);
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	transaction_commit();
}

static bool
database_exists(Oid database)
{
	HeapTuple tuple;
	bool result = false;

	transaction_begin();
	tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	if (tuple)
	{
		result = !database_is_invalid_form((Form_pg_database) GETSTRUCT(tuple));
		ReleaseSysCache(tuple);
	}
	transaction_commit();
	return result;
}

/* Where the keeper did not get through, a sweep follows after the others. */
static void
rounds_review(TimestampTz now)
{
	if (!shared->keeper_done)
	{
		MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

		to_sweep = list_append_unique_oid(to_sweep, visited);
		retry_at = TimestampTzPlusMilliseconds(now, RETRY_MS);
		MemoryContextSwitchTo(outer);
	}
	pfree(keeper);
	keeper = nullptr;
}

/* Returns a database that has an errand, and notes a call for a sweep. */
static Oid
rounds_look(TimestampTz now, bool *sweep)
{
	Oid database = InvalidOid;
	dlist_iter iter;

	shared_lock();
	*sweep = shared->sweep_wanted ||
			 (shared->overflow && shared->nslots < MAX_JOB_SLOTS * 3 / 4);
	shared->swept = !shared->sweep_wanted && !shared->overflow && !to_sweep;
	if (*sweep)
		shared->sweep_wanted = shared->overflow = false;

	dlist_foreach (iter, &shared->slots)
	{
		if (slot_of(iter)->errand != ERRAND_NONE && !slot_of(iter)->crew &&
			slot_of(iter)->retry_at <= now)
			database = slot_of(iter)->key.database;
	}
	shared_unlock();
	return database;
}

/* If the keeper gets nowhere with a database's errands, others get a turn. */
static void
rounds_postpone(Oid database, TimestampTz now)
{
	dlist_iter iter;

	shared_lock();
	dlist_foreach (iter, &shared->slots)
	{
		if (slot_of(iter)->errand != ERRAND_NONE &&
			slot_of(iter)->key.database == database)
			slot_of(iter)->retry_at =
				TimestampTzPlusMilliseconds(now, 2 * RETRY_MS);
	}
	shared_unlock();
}

/* Returns false if there is no process to be had. */
static bool
rounds_send(Oid database, bool sweep, TimestampTz now)
{
	BackgroundWorker entry;

	if (!database_exists(database))
	{
		keeper_forget(database);
		SetLatch(MyLatch);
		return true;
	}

	process_describe(&entry, "keeper");
	entry.bgw_main_arg = ObjectIdGetDatum(database);
	entry.bgw_extra[0] = (char) sweep;
	shared->keeper_done = false;
	visited = database;
	keeper = process_start(&entry);
	if (keeper)
		rounds_postpone(database, now);
	return keeper != nullptr;
}

static TimestampTz
next_pruning(void)
{
	int minutes = Max(1, Min(fanout_keep_history, MINS_PER_HOUR));

	return pruned_at + minutes * USECS_PER_MINUTE;
}

/* Starts the next keeper, if one is due.  Returns when to look again. */
TimestampTz
rounds_continue(TimestampTz now, bool *keeper_waits)
{
	Oid database;
	bool sweep;

	if (keeper && !process_has_stopped(keeper))
		return NEVER;
	if (keeper)
		rounds_review(now);
	if (now < retry_at)
		return retry_at;

	database = rounds_look(now, &sweep);
	if (sweep || now >= next_pruning())
	{
		list_databases(sweep ? &to_sweep : &to_prune);
		pruned_at = now;
	}

	if (OidIsValid(database))
		*keeper_waits = !rounds_send(database, false, now);
	else if (to_sweep || to_prune)
	{
		List **list = to_sweep ? &to_sweep : &to_prune;

		*keeper_waits = !rounds_send(linitial_oid(*list), to_sweep != NIL, now);
		if (!*keeper_waits)
			*list = list_delete_first(*list);
	}
	return next_pruning();
}
