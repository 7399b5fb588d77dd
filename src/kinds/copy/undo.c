/*
 * undo.c
 *		Taking chunks out of their targets again.
 *
 * A chunk's rows are those with its task's xid.  They are deleted only where that
 * sets nothing off, and only if there are as many as the task put in.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "compat.h"
#include "errcodes.h"
#include "kinds/copy/copy.h"

void
cannot_resume(const Transfer *transfer, const char *reason)
{
	ereport(
		ERROR, errcode(ERRCODE_FANOUT_CANNOT_RESUME),
		errmsg("cannot go on with the copy into %s: %s", transfer->target,
			   reason),
		errhint(
			"Drop the job, take what is left of its rows out of the target, and start again."));
}

/* The transfer's chunks that may have had an effect, and have these flags. */
static List *
entries_in(const Transfer *transfer, List *entries, int flags)
{
	List *found = NIL;
	ListCell *cell;

	foreach (cell, entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->transfer == transfer && entry->chunk->copied &&
			(entry->chunk->rows > 0 || transfer->has_triggers ||
			 entry->chunk->xid == 0) &&
			(entry->task->flags & flags) == flags)
			found = lappend(found, entry);
	}
	return found;
}

static int64
entries_rows(List *entries)
{
	int64 rows = 0;
	ListCell *cell;

	foreach (cell, entries)
		rows += ((Entry *) lfirst(cell))->chunk->rows;
	return rows;
}

static bool
table_exists(const Transfer *transfer)
{
	Site site = target_site(transfer->server);

	return linitial(tables_resolve(&site, list_make1(transfer->target),
								   true)) != nullptr;
}

static const Traits *
traits_of(const Transfer *transfer)
{
	Site site = target_site(transfer->server);

	return linitial(
		traits_describe(&site, list_make1(transfer_table(transfer))));
}

/* Why these chunks cannot be deleted, or NULL. */
static const char *
obstacle_to_delete(const Transfer *transfer, List *entries)
{
	const Traits *traits = traits_of(transfer);
	ListCell *cell;

	if (traits->has_triggers || traits->has_rules || transfer->has_triggers)
		return "it has triggers or rules";
	if (traits->is_referenced)
		return "a foreign key refers to it";
	if (!traits->may_delete)
		return "that takes the SELECT and DELETE privileges";
	foreach (cell, entries)
	{
		const Chunk *chunk = ((Entry *) lfirst(cell))->chunk;

		if (chunk->xid == 0)
			return "the statement did more than add them";
		if (!chunk->identity ||
			!string_equal(chunk->identity, transfer->identity))
			return "it was restored since, and they cannot be told from others";
	}
	return nullptr;
}

/* Looks where each chunk's rows should be, and then everywhere.  Returns how many went. */
static int64
entries_delete(const Transfer *transfer, List *entries)
{
	Site site = target_site(transfer->server);
	List *xids = NIL;
	int64 rows = 0;
	ListCell *cell;

	foreach (cell, entries)
	{
		const Chunk *chunk = ((Entry *) lfirst(cell))->chunk;

		xids = lappend(xids, psprintf(INT64_FORMAT, chunk->xid));
		if (!transfer->complex && has_tid_range_scans(site_version(&site)))
			rows += site_execute(
				&site,
				psprintf(
					"DELETE FROM %s WHERE pg_catalog.xideq(xmin, '%s') AND ctid OPERATOR(pg_catalog.>=) '(" INT64_FORMAT
					",0)' AND ctid OPERATOR(pg_catalog.<) '(" INT64_FORMAT
					",0)'",
					transfer_table(transfer), (char *) llast(xids),
					chunk->first_block, chunk->last_block));
	}
	if (rows < entries_rows(entries))
		rows += site_execute(
			&site,
			psprintf(
				"DELETE FROM %s WHERE xmin OPERATOR(pg_catalog.=) ANY (%s::pg_catalog.xid[])",
				transfer_table(transfer), strings_literal(xids)));
	return rows;
}

static void
entries_delete_exactly(const Transfer *transfer, List *entries)
{
	if (entries_delete(transfer, entries) != entries_rows(entries))
		cannot_resume(
			transfer,
			"the source has changed, and so have rows that were copied from it");
}

[[noreturn]] static void
refuse_undo(const Transfer *transfer, const char *obstacle)
{
	cannot_resume(
		transfer,
		psprintf(
			"the source has changed since its snapshot was lost, and the rows "
			"that were copied cannot be taken out: %s",
			obstacle));
}

/*
 * Takes out the chunks that are stale.  Returns false, having done nothing, if
 * that cannot be done by itself.
 */
bool
undo_stale(Copy *copy, List *all)
{
	List *entries = NIL;
	ListCell *cell;

	foreach (cell, all)
		if (!strings_contain(copy->absent,
							 ((Entry *) lfirst(cell))->transfer->server))
			entries = lappend(entries, lfirst(cell));

	foreach (cell, copy->transfers)
	{
		List *stale = entries_in(lfirst(cell), entries, CHUNK_STALE);
		const char *obstacle =
			stale ? obstacle_to_delete(lfirst(cell), stale) : nullptr;

		if (obstacle && copy_mode_is(copy, "append") &&
			!((Transfer *) lfirst(cell))->staging)
			refuse_undo(lfirst(cell), obstacle);
		if (obstacle)
			return false;
	}

	foreach (cell, copy->transfers)
	{
		Transfer *transfer = lfirst(cell);
		Site site = target_site(transfer->server);
		List *stale = entries_in(transfer, entries, CHUNK_STALE);

		if (stale && transfer->staging &&
			entries_rows(stale) ==
				entries_rows(entries_in(transfer, entries, 0)))
		{
			site_catalog(&site, "TRUNCATE %s", transfer->staging);
			targets_note(&site, list_make1(transfer));
		}
		else if (stale)
			entries_delete_exactly(transfer, stale);
	}

	foreach (cell, entries)
		if (((Entry *) lfirst(cell))->task->flags & CHUNK_STALE)
			entry_clear(lfirst(cell));
	return true;
}

/* Has it no rows but ours? */
static bool
may_truncate(const Copy *copy, const Transfer *transfer, List *entries)
{
	Site site = target_site(transfer->server);
	const Traits *traits = traits_of(transfer);
	List *xids = NIL;
	ListCell *cell;

	if (!copy_mode_is(copy, "new") || traits->has_triggers ||
		transfer->has_triggers || !traits->may_truncate)
		return false;
	foreach (cell, entries)
	{
		const Chunk *chunk = ((Entry *) lfirst(cell))->chunk;

		if (!chunk->identity ||
			!string_equal(chunk->identity, transfer->identity))
			return false;
		xids = lappend(xids, psprintf(INT64_FORMAT, chunk->xid));
	}
	return !site_catalog(
		&site,
		"LOCK TABLE %s; SELECT FROM %s WHERE NOT xmin = ANY (%s::xid[]) LIMIT 1",
		transfer->target, transfer->target, strings_literal(xids));
}

/* TRUNCATE needs all tables that refer to one of these to be among them. */
static bool
tables_are_closed(const Site *site, const List *tables)
{
	return !site_catalog(
		site,
		"SELECT FROM pg_constraint, CAST(%s AS regclass[]) AS tables WHERE contype = 'f' AND conparentid = 0"
		"  AND confrelid = ANY (tables) AND conrelid <> ALL (tables)",
		strings_literal(tables));
}

/*
 * Empties the targets themselves of what was copied, on one server.  Returns NULL,
 * or else has done nothing, and sets *culprit and returns why.
 */
static const char *
targets_clear(const Copy *copy, const char *server, List *entries, bool exactly,
			  Transfer **culprit)
{
	Site site = target_site(server);
	List *transfers = NIL;
	List *tables = NIL;
	const char *obstacle = nullptr;
	ListCell *cell;

	foreach (cell, copy_transfers_to(copy, server))
	{
		Transfer *transfer = lfirst(cell);
		List *copied = entries_in(transfer, entries, 0);

		if (transfer->staging || !table_exists(transfer))
			continue;
		transfers = lappend(transfers, transfer);
		tables = lappend(tables, transfer->target);
		if (!obstacle && copied &&
			(obstacle = obstacle_to_delete(transfer, copied)) != nullptr)
			*culprit = transfer;
	}

	foreach (cell, transfers)
	{
		List *copied = entries_in(lfirst(cell), entries, 0);

		if (obstacle && !may_truncate(copy, lfirst(cell), copied))
			return obstacle;
		if (!obstacle && copied && exactly)
			entries_delete_exactly(lfirst(cell), copied);
		else if (!obstacle && copied &&
				 entries_delete(lfirst(cell), copied) > entries_rows(copied))
			cannot_resume(lfirst(cell),
						  "it has other rows with the same transaction IDs");
	}
	if (obstacle && !tables_are_closed(&site, tables))
		return obstacle;
	if (obstacle)
		site_catalog(&site, "TRUNCATE %s", strings_join(tables, ", "));
	return nullptr;
}

/* For a copy that starts over.  Our own tables are simply made anew. */
void
undo_all(Copy *copy, List *entries)
{
	ListCell *server;

	foreach (server, copy_target_servers(copy))
	{
		Transfer *culprit = nullptr;
		const char *obstacle =
			targets_clear(copy, lfirst(server), entries, true, &culprit);

		if (obstacle)
			refuse_undo(culprit, obstacle);
	}
}

/* For a copy that was given up.  Returns false if some rows must stay. */
bool
undo_what_is_left(Copy *copy, List *entries, const Job *job)
{
	bool cleared = true;
	ListCell *server;

	foreach (server, copy_target_servers(copy))
	{
		Site site = target_site(lfirst(server));
		List *direct = NIL;
		Transfer *culprit;
		ListCell *cell;

		foreach (cell, copy_transfers_to(copy, site.server))
			if (!((Transfer *) lfirst(cell))->staging &&
				entries_in(lfirst(cell), entries, 0) &&
				table_exists(lfirst(cell)))
				direct = lappend(direct, lfirst(cell));
		if (direct == NIL)
			continue;
		if (copy_mode_is(copy, "append") || job->database != MyDatabaseId)
			return false;

		targets_note(&site, direct);
		cleared &= !targets_clear(copy, site.server, entries, false, &culprit);
	}
	return cleared;
}
