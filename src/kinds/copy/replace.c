/*
 * replace.c
 *		Giving targets the rows that were loaded for them, in one transaction.
 *
 * The target stays the table that it is, so its grants and views do too.  Its
 * foreign keys are lifted meanwhile, so that nothing cascades, and putting them
 * back checks them against the new rows.
 *
 * The quick way is to exchange the files of the two tables.  Otherwise the old rows
 * are deleted, so that older snapshots still have them; unless that would fire
 * triggers, and then they are truncated.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "commands/cluster.h"
#include "commands/tablecmds.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "engine/process.h"
#include "engine/statement.h"
#include "kinds/copy/copy.h"
#include "kinds/copy/stream.h"
#include "kinds/copy/target.h"
#include "ranges/bulk.h"

constexpr int SNAPSHOT_PATIENCE_MS = 1000;
constexpr int SNAPSHOT_POLL_MS = 10;

/*
 * Drops the keys that refer to the tables, and those of the tables' own that we
 * could put back.  Returns the statements that do.
 */
static List *
foreign_keys_lift(const Site *site, const List *tables)
{
	List *statements = NIL;
	List *rows = site_catalog(
		site,
		"%s SELECT format('ALTER TABLE %%s DROP CONSTRAINT %%I', conrelid::regclass, conname),"
		"  format('ALTER TABLE %%1$s ADD CONSTRAINT %%2$I %%3$s; COMMENT ON CONSTRAINT %%2$I ON %%1$s IS %%4$L',"
		"    conrelid::regclass, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint')) "
		"FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid WHERE contype = 'f' AND conparentid = 0 AND CASE"
		"  WHEN conrelid IN (TABLE family) THEN convalidated AND pg_has_role(relowner, 'USAGE')"
		"                                       AND has_table_privilege(confrelid, 'REFERENCES')"
		"  ELSE confrelid IN (TABLE family) END ORDER BY k.oid",
		with_family(psprintf("unnest(%s)::regclass", strings_literal(tables)),
					false));
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);

		site_catalog(site, "%s", row[0]);
		statements = lappend(statements, row[1]);
	}
	return statements;
}

/* Such a snapshot would see some of the new rows, and none of the old. */
static bool
older_snapshots_end(void)
{
	TransactionId newest = GetTopTransactionId();
	TimestampTz start = GetCurrentTimestamp();
	int count;

	/* Ours is newer than those of the tasks that loaded them. */
	TransactionIdRetreat(newest);
	while (pfree(GetCurrentVirtualXIDs(newest, true, false,
									   PROC_IS_AUTOVACUUM | PROC_IN_VACUUM,
									   &count)),
		   count > 0)
	{
		if (TimestampDifferenceExceeds(start, GetCurrentTimestamp(),
									   SNAPSHOT_PATIENCE_MS))
			return false;
		process_sleep_until(TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
														SNAPSHOT_POLL_MS));
	}
	return true;
}

/*
 * As REFRESH MATERIALIZED VIEW does, which rebuilds the indexes and drops the other
 * table.  Returns false if the rows must be inserted instead.
 */
static bool
files_exchange(const Transfer *transfer)
{
	const Traits *traits =
		linitial(traits_describe(nullptr, list_make1(transfer->target)));
	Relation target = table_open_named(transfer->target, AccessExclusiveLock);
	Relation staging = table_open_named(transfer->staging, AccessExclusiveLock);
	FormData_pg_class before = *target->rd_rel;
	FormData_pg_class after = *staging->rd_rel;
	bool fits = string_equal(traits->shape, transfer->shape) &&
				!target->trigdesc && !before.relhassubclass &&
				before.relnatts == after.relnatts &&
				before.relam == after.relam &&
				before.reltablespace == after.reltablespace;

	table_close(staging, NoLock);
	table_close(target, NoLock);
	if (!fits)
		return false;

	/* The TOAST table goes along with the files. */
	PushActiveSnapshot(GetTransactionSnapshot());
	ATExecChangeOwner(after.oid, before.relowner, true, AccessExclusiveLock);
	CommandCounterIncrement();
	finish_heap_swap(before.oid, after.oid, false, false, true, true,
					 after.relfrozenxid, after.relminmxid,
					 before.relpersistence);
	CommandCounterIncrement();
	PopActiveSnapshot();
	return true;
}

static void
rows_move(const Site *site, const Transfer *transfer)
{
	char *columns = strings_join(transfer->columns, ", ");
	char *sql = psprintf(
		"INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s",
		transfer->target, columns, columns, transfer->staging);

	if (site->server)
		site_execute(site, sql);
	else
	{
		bulk_allow();
		statement_run(sql, nullptr, true);
	}
	site_catalog(site, "DROP TABLE %s", transfer->staging);
}

static int
compare_waves(const ListCell *a, const ListCell *b)
{
	return (int) (((Transfer *) lfirst(a))->wave -
				  ((Transfer *) lfirst(b))->wave);
}

static bool
must_truncate(const Traits *traits)
{
	return traits->has_triggers || !traits->may_delete;
}

void
replace_targets(const Site *site, List *transfers)
{
	List *tables = NIL;
	List *stagings = NIL;
	List *left = NIL;
	List *truncated = NIL;
	List *traits;
	List *keys;
	bool exchange = false;
	bool exclusive;
	ListCell *cell;

	list_sort(transfers, compare_waves);
	foreach (cell, transfers)
	{
		tables = lappend(tables, ((Transfer *) lfirst(cell))->target);
		stagings = lappend(stagings, ((Transfer *) lfirst(cell))->staging);
		exchange |= ((Transfer *) lfirst(cell))->shape != nullptr;
	}

	/* pg_dump has these locked too, and nobody should wait behind us meanwhile. */
	site_catalog(site, "LOCK TABLE %s", strings_join(stagings, ", "));
	exclusive = exchange = exchange && older_snapshots_end();
	traits = traits_describe(site, tables);
	foreach (cell, traits)
		exclusive |= must_truncate(lfirst(cell)) ||
					 ((Traits *) lfirst(cell))->is_referenced ||
					 ((Traits *) lfirst(cell))->parents;

	site_catalog(site, "LOCK TABLE %s IN %sEXCLUSIVE MODE",
				 strings_join(tables, ", "), exclusive ? "ACCESS " : "");
	traits = traits_describe(site, tables);
	foreach (cell, tables)
		target_require_replaceable(lfirst(cell),
								   list_nth(traits,
											foreach_current_index(cell)));

	keys = foreign_keys_lift(site, tables);
	foreach (cell, transfers)
	{
		Transfer *transfer = lfirst(cell);

		if (exchange && transfer->shape && files_exchange(transfer))
			continue;
		left = lappend(left, transfer);
		if (must_truncate(list_nth(traits, foreach_current_index(cell))))
			truncated = lappend(truncated, transfer->target);
		else
			site_execute(site, psprintf("DELETE FROM %s", transfer->target));
	}
	if (truncated)
		site_execute(site,
					 psprintf("TRUNCATE %s", strings_join(truncated, ", ")));
	foreach (cell, left)
		rows_move(site, lfirst(cell));

	site_execute(site, psprintf("SET CONSTRAINTS ALL IMMEDIATE; ANALYZE %s",
								strings_join(tables, ", ")));
	if (keys)
		site_catalog(site, "%s", strings_join(keys, "; "));
}
