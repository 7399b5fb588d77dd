/*
 * finish.c
 *		What is left to do when all rows are in.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "kinds/copy/copy.h"

/* Until the table has its own. */
static char *
index_interim_name(const Job *job, int transfer, int index)
{
	return psprintf("fanout_" INT64_FORMAT "_" INT64_FORMAT "_%d_%d", job->id,
					job->submitted_at, transfer, index);
}

static Task *
statement_task(int transfer, char *label, char *statement)
{
	Task *task = palloc0(sizeof(Task));

	chunk_write(&(Chunk){.transfer = transfer, .statement = statement}, task);
	task->label = label;
	return task;
}

/* Returns a Task for each. */
List *
finish_indexes(const Copy *copy, const Job *job)
{
	List *tasks = NIL;
	ListCell *outer;
	ListCell *cell;

	foreach (outer, copy->transfers)
		foreach (cell, ((Transfer *) lfirst(outer))->indexes)
		{
			IndexPlan *index = lfirst(cell);
			int position = foreach_current_index(outer);

			if (index->definition)
				tasks = lappend(
					tasks,
					statement_task(
						position, psprintf("index %s", index->name),
						psprintf("CREATE %sINDEX IF NOT EXISTS %s ON %s %s",
								 index->unique ? "UNIQUE " : "",
								 index_interim_name(job, position,
													foreach_current_index(
														cell)),
								 ((Transfer *) lfirst(outer))->staging,
								 index->definition)));
		}
	return tasks;
}

List *
finish_statistics(const Copy *copy)
{
	List *tasks = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
	{
		Transfer *transfer = lfirst(cell);

		if (transfer->creates)
			tasks =
				lappend(tasks,
						statement_task(foreach_current_index(cell),
									   psprintf("analyze %s", transfer->target),
									   psprintf("ANALYZE %s",
												transfer->staging)));
	}
	return tasks;
}

/* The wanted one, or else with a number. */
static const char *
name_choose(List **taken, const char *wanted)
{
	for (int n = 0;; n++)
	{
		char *suffix = n > 0 ? psprintf("%d", n) : "";
		char *name =
			psprintf("%.*s%s",
					 pg_mbcliplen(wanted, (int) strlen(wanted),
								  NAMEDATALEN - 1 - (int) strlen(suffix)),
					 wanted, suffix);

		if (strings_contain(*taken, name))
			continue;
		*taken = lappend(*taken, name);
		return quote_identifier(name);
	}
}

/* An index whose task was skipped is not among the names that are taken. */
static List *
naming_statements(const Job *job, const Transfer *transfer, int position,
				  List **taken)
{
	List *statements =
		list_make1(psprintf("ALTER TABLE %s RENAME TO %s", transfer->staging,
							quote_identifier(transfer->name)));
	ListCell *cell;

	if (transfer->published)
		statements = lappend(statements,
							 psprintf("ALTER TABLE %s REPLICA IDENTITY DEFAULT",
									  transfer->target));
	foreach (cell, transfer->indexes)
	{
		IndexPlan *index = lfirst(cell);
		char *interim =
			index_interim_name(job, position, foreach_current_index(cell));
		const char *name;

		if (index->definition && !strings_contain(*taken, interim))
			continue;
		name = name_choose(taken, index->name);
		statements =
			lappend(statements,
					!index->constraint
						? psprintf("ALTER INDEX %s.%s RENAME TO %s",
								   transfer->schema, interim, name)
						: psprintf("ALTER TABLE %s ADD CONSTRAINT %s %s\n%s",
								   transfer->target, name, index->constraint,
								   index->definition
									   ? psprintf("USING INDEX %s %s", interim,
												  index->timing)
									   : ""));
	}
	return statements;
}

/* The tables that we have made become the targets, which share a schema. */
static void
targets_name(const Site *site, const Copy *copy, const Job *job)
{
	List *statements = NIL;
	List *taken = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
		if (((Transfer *) lfirst(cell))->creates)
			taken = lappend(taken, ((Transfer *) lfirst(cell))->name);

	foreach (cell, copy->transfers)
	{
		Transfer *transfer = lfirst(cell);

		if (!transfer->creates || !string_equal(transfer->server, site->server))
			continue;
		if (statements == NIL)
			taken = list_concat(
				taken,
				strings_parse(first_row(site_catalog(
					site,
					"SELECT array_agg(relname) FROM pg_class WHERE relnamespace = %s::regnamespace",
					quote_literal_cstr(transfer->schema)))[0]));
		statements =
			list_concat(statements,
						naming_statements(job, transfer,
										  foreach_current_index(cell), &taken));
	}
	if (statements)
		site_catalog(site, "%s", strings_join(statements, ";\n"));
}

/* Moves each sequence that feeds a copied column past the values that came. */
static void
sequences_advance(const Site *site, const List *transfers)
{
	List *tables = NIL;
	List *columns = NIL;
	List *rows;
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->creates
						   ? NIL
						   : ((Transfer *) lfirst(transfer))->columns)
		{
			tables = lappend(tables, ((Transfer *) lfirst(transfer))->target);
			columns = lappend(columns, lfirst(cell));
		}
	if (tables == NIL)
		return;

	rows = site_catalog(
		site,
		"SELECT seqrelid::regclass, name, att, has_sequence_privilege(seqrelid, 'SELECT') AND"
		"  has_sequence_privilege(seqrelid, 'UPDATE') AND has_column_privilege(attrelid, attnum, 'SELECT'),"
		"  seqincrement > 0, CASE WHEN seqincrement > 0 THEN seqmax ELSE seqmin END "
		"FROM unnest(%s, %s) AS given (name, att)"
		"  JOIN pg_attribute ON attrelid = name::regclass AND attname = (parse_ident(att))[1]::name, LATERAL ("
		"    SELECT pg_get_serial_sequence(name, attname)::regclass::oid WHERE attidentity <> '' UNION"
		"    SELECT refobjid FROM pg_attrdef d JOIN pg_depend ON classid = d.tableoid AND objid = d.oid"
		"    WHERE (adrelid, adnum) = (attrelid, attnum) AND pg_get_expr(adbin, adrelid) ~ '^nextval[(]''.*''::regclass[)]$') s (oid)"
		"  JOIN pg_sequence ON seqrelid = s.oid "
		"WHERE (attidentity <> '' OR atthasdef) AND (SELECT typcategory FROM pg_type WHERE oid = atttypid) = 'N'",
		strings_literal(tables), strings_literal(columns));
	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		bool rises = is_true(row[4]);

		if (!is_true(row[3]))
			ereport(
				WARNING,
				errmsg(
					"sequence %s was not moved past the values that were copied",
					row[0]),
				errdetail(
					"That takes SELECT and UPDATE on it, and SELECT on %s.",
					row[1]));
		else
			site_catalog(
				site,
				"SELECT setval(%s, %s(edge, %s)::int8) FROM (SELECT %s(%s) AS edge FROM %s) t, %s WHERE edge %s last_value",
				quote_literal_cstr(row[0]), rises ? "least" : "greatest",
				row[5], rises ? "max" : "min", row[2], row[1], row[0],
				rises ? ">=" : "<=");
	}
}

/* In the one transaction that ends the copy on that server. */
void
finish_targets(const Copy *copy, const Job *job, const char *server)
{
	Site site = target_site(server);
	List *transfers = copy_transfers_to(copy, server);
	List *replaced = NIL;
	ListCell *cell;

	foreach (cell, transfers)
		if (((Transfer *) lfirst(cell))->staging &&
			!((Transfer *) lfirst(cell))->creates)
			replaced = lappend(replaced, lfirst(cell));
	if (replaced)
		replace_targets(&site, replaced);
	targets_name(&site, copy, job);
	sequences_advance(&site, transfers);
}

/* When the shards have committed: the sequences that feed them are here. */
void
finish_shards(const Copy *copy)
{
	ListCell *cell;

	foreach (cell, copy->transfers)
	{
		const Transfer *transfer = lfirst(cell);

		if (transfer->partitions)
			sequences_advance(nullptr,
							  list_make1(
								  (&(Transfer){.target = transfer->parent,
											   .columns = transfer->inputs})));
	}
}
