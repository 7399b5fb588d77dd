/*
 * staging.c
 *		Making, watching and removing the tables that are loaded.
 *
 * A missing target is built under another name, and so are the new rows of one
 * that is replaced.  Any such table may be emptied or dropped by somebody else
 * while the job is not looking, and so may a target.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "kinds/copy/target.h"

static List *
tables_of(const List *transfers)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, transfers)
		names = lappend(names, transfer_table(lfirst(cell)));
	return names;
}

/*
 * Default privileges must not show anyone the rows of a target that is closed to
 * them, and a publication of all tables must not send them as another table's.
 */
static char *
staging_sql(const Transfer *transfer)
{
	if (!transfer->creates)
		return psprintf(
			"CREATE %sTABLE %s (%s); ALTER TABLE %s ENABLE ROW LEVEL SECURITY",
			transfer->published ? "UNLOGGED " : "", transfer->staging,
			transfer->definition, transfer->staging);
	return psprintf("CREATE TABLE %s (%s)%s", transfer->staging,
					transfer->definition,
					transfer->published
						? psprintf("; ALTER TABLE %s REPLICA IDENTITY FULL",
								   transfer->staging)
						: "");
}

/* An index that needs a function or class which is not there should fail now. */
static List *
index_trials(const Transfer *transfer)
{
	List *statements = NIL;
	ListCell *cell;

	foreach (cell, transfer->indexes)
	{
		const IndexPlan *index = lfirst(cell);

		if (index->definition && strchr(index->definition, '.'))
			statements = lappend(
				statements,
				psprintf(
					"CREATE INDEX fanout_trial ON %s %s\n; DROP INDEX %s.fanout_trial",
					transfer->staging, index->definition, transfer->schema));
	}
	return statements;
}

static List *
stagings_of(const List *transfers)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, transfers)
		if (((Transfer *) lfirst(cell))->staging)
			names = lappend(names, ((Transfer *) lfirst(cell))->staging);
	return names;
}

/* From then on, a table of such a name is ours to drop. */
void
stagings_require_free(const Site *site, const List *transfers)
{
	List *names = stagings_of(transfers);
	ListCell *cell;

	foreach (cell, names ? tables_resolve(site, names, true) : NIL)
		if (lfirst(cell))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
					errmsg("table %s is in the way",
						   (char *) list_nth(names,
											 foreach_current_index(cell))),
					errhint("Call again: the next job will use another name."));
}

static void
stagings_drop(const Site *site, const List *transfers)
{
	List *names = stagings_of(transfers);

	if (names)
		site_catalog(site, "DROP TABLE IF EXISTS %s",
					 strings_join(names, ", "));
}

static Probe *
probes_read(const Site *site, const List *transfers)
{
	Probe *probes = palloc(list_length(transfers) * sizeof(Probe));

	for (int i = 0; i < list_length(transfers); i++)
		probes[i] = transfer_probe(list_nth(transfers, i));
	signatures_read(site, probes, list_length(transfers));
	return probes;
}

/* Notes what the tables are now. */
void
targets_note(const Site *site, const List *transfers)
{
	Probe *probes = probes_read(site, transfers);
	List *oids = tables_resolve(site, tables_of(transfers), false);
	char *origin = site_origin(site);

	for (int i = 0; i < list_length(transfers); i++)
	{
		Transfer *transfer = list_nth(transfers, i);

		transfer->signature = probes[i].signature;
		transfer->identity =
			origin ? psprintf("%s/%s", origin, (char *) list_nth(oids, i))
				   : nullptr;
	}
}

/* For a copy that starts from nothing. */
static void
targets_prepare(const Copy *copy, const Site *site, const List *transfers)
{
	List *statements = NIL;
	ListCell *cell;

	if (copy_mode_is(copy, "new"))
		targets_require_empty(site, transfers);
	stagings_drop(site, transfers);
	foreach (cell, transfers)
		if (((Transfer *) lfirst(cell))->staging)
			statements =
				list_concat(lappend(statements, staging_sql(lfirst(cell))),
							index_trials(lfirst(cell)));
	if (statements)
		site_catalog(site, "%s", strings_join(statements, ";\n"));
	targets_note(site, transfers);
}

/* The stream's format was chosen for these. */
static void
table_require_types(const Site *site, const Transfer *transfer)
{
	const char *altered = column_altered(
		linitial(columns_describe(site, list_make1(transfer_table(transfer)))),
		transfer->columns, transfer->types);

	if (altered)
		cannot_resume(transfer, psprintf("its column %s was altered", altered));
}

/* Of ours alone, if their xids are given.  This one may take all cores. */
static int64
table_count(const Site *site, const Transfer *transfer, const List *xids)
{
	return as_number(first_row(site_catalog(
		site,
		"SELECT set_config('max_parallel_workers_per_gather', NULL, true); SELECT count(*) FROM %s WHERE %s",
		transfer_table(transfer),
		xids ? psprintf("xmin = ANY (%s::xid[])", strings_literal(xids))
			 : "true"))[0]);
}

static bool
table_was_restored(const Site *site, const Transfer *transfer)
{
	Transfer now = *transfer;

	targets_note(site, list_make1(&now));
	return !string_equal(now.identity, transfer->identity);
}

/*
 * If the table is empty, its chunks are to do again.  Rows that were appended to
 * a table in use are its users' to delete, so those are missed only if it was
 * truncated or rewritten.
 */
static void
table_review(const Copy *copy, const Site *site, const Transfer *transfer,
			 List *entries, bool changed)
{
	bool shared = copy_mode_is(copy, "append") && !transfer->staging;
	List *own = NIL;
	List *xids = NIL;
	int64 expected = 0;
	ListCell *cell;

	foreach (cell, entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->transfer != transfer || !entry->chunk->copied)
			continue;
		own = lappend(own, entry);
		xids = lappend(xids, psprintf(INT64_FORMAT, entry->chunk->xid));
		expected += entry->chunk->rows;
	}
	if (expected == 0)
		return;

	if (!site_catalog(
			site,
			"SELECT FROM CAST(%s AS regclass) AS t WHERE has_table_privilege(t, 'SELECT') AND NOT row_security_active(t)",
			quote_literal_cstr(transfer_table(transfer))))
	{
		if (changed)
			cannot_resume(
				transfer,
				"it was altered or truncated, and this role cannot see what is left");
		return;
	}

	if (!site_catalog(site, "SELECT FROM %s LIMIT 1", transfer_table(transfer)))
		foreach (cell, own)
		{
			entry_clear(lfirst(cell));
			((Entry *) lfirst(cell))->task->flags |= CHUNK_LOST;
		}
	else if ((changed || !shared) && !strings_contain(xids, "0") &&
			 !transfer->has_triggers && (changed || !transfer->staging) &&
			 table_count(site, transfer, shared ? xids : NIL) < expected)
		cannot_resume(
			transfer,
			shared && table_was_restored(site, transfer)
				? "it was restored since, and the rows that were copied into it cannot be told from others"
				: "some of the rows that were copied into it have gone");
}

/*
 * Prepares the tables, or looks at those that have changed since.  After a resume,
 * or where a crash could have emptied one, it looks at the others too.
 */
void
targets_review(Copy *copy, List *entries, bool resumed)
{
	ListCell *server;

	foreach (server, copy_target_servers(copy))
	{
		Site site = target_site(lfirst(server));
		List *transfers = copy_transfers_to(copy, site.server);
		Probe *probes;
		bool any_changed = false;

		if (!targets_are_prepared(copy, site.server))
		{
			targets_prepare(copy, &site, transfers);
			continue;
		}
		probes = probes_read(&site, transfers);

		for (int i = 0; i < list_length(transfers); i++)
		{
			Transfer *transfer = list_nth(transfers, i);
			bool changed =
				!string_equal(transfer->signature, probes[i].signature);

			CHECK_FOR_INTERRUPTS();
			if (!probes[i].signature && transfer->staging)
				site_catalog(&site, "%s", staging_sql(transfer));
			else if (changed)
				table_require_types(&site, transfer);
			changed |=
				transfer->published && transfer->staging && !transfer->creates;
			if (changed || resumed)
				table_review(copy, &site, transfer, entries, changed);
			any_changed |= changed;
		}
		if (any_changed || resumed)
			targets_note(&site, transfers);
	}
}

/* A job that was cloned or restored leaves other servers to the original. */
void
targets_discard(const Copy *copy, const Job *job)
{
	ListCell *server;

	foreach (server, copy_target_servers(copy))
	{
		Site site = target_site(lfirst(server));

		if (!site.server || job->database == MyDatabaseId)
			stagings_drop(&site, copy_transfers_to(copy, site.server));
	}
}
