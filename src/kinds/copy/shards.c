/*
 * shards.c
 *		A target whose partitions are on other servers, or which is a foreign table.
 *
 * Each partition gets a transfer of its own from the same source, so each shard is
 * loaded, marked and finished like any other target.  route.c picks its rows.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "engine/tokens.h"
#include "kinds/copy/target.h"
#include "remote/server.h"

/* PostgreSQL's hash of a row with one key, less the hash of the key */
#define HASH_SEED "8816678312871386365"
#define HASH_ADDEND "23752253665144318179"
#define HASH_LIMIT "18446744073709551616"

/* These compare and hash alike on all servers. */
static bool
is_plain_key(const Draft *draft, const char *name, bool hashed)
{
	const ColumnInfo *source = column_named(draft->columns, name);
	const ColumnInfo *target = column_named(draft->target_columns, name);

	return source && target && strcmp(source->type, target->type) == 0 &&
		   (strings_contain(list_make3("smallint", "integer", "bigint"),
							source->type) ||
			(!hashed &&
			 strings_contain(list_make4("date", "uuid",
										"timestamp with time zone",
										"timestamp without time zone"),
							 source->type)));
}

/*
 * A condition by which the source can leave out the rows of other partitions, or
 * NULL if it might judge one otherwise than we would.
 */
static char *
bounds_for_source(const Draft *draft, const List *keys, char *bounds)
{
	int count;
	const Token *tokens = tokens_scan(bounds, &count);
	bool hashed = strstr(bounds, "satisfies_hash_partition") != nullptr;
	ListCell *cell;

	foreach (cell, keys)
		if (!lfirst(cell) || !is_plain_key(draft, lfirst(cell), hashed))
			return nullptr;
	if (!hashed)
		return bounds;

	/* satisfies_hash_partition('1'::oid, modulus, remainder, key) */
	if (count != 13 || list_length(keys) != 1)
		return nullptr;
	return psprintf(
		"pg_catalog.mod(coalesce(pg_catalog.mod(pg_catalog.numeric_add(pg_catalog.hashint8extended(%s, " HASH_SEED
		"), " HASH_ADDEND "), " HASH_LIMIT
		"), 0), %ld) OPERATOR(pg_catalog.=) %ld",
		(char *) linitial(keys), strtol(bounds + tokens[6].offset, nullptr, 10),
		strtol(bounds + tokens[8].offset, nullptr, 10));
}

/* The quoted columns that decide a row's partition, and a NULL if more does. */
static List *
partition_keys(const Draft *draft)
{
	List *keys = NIL;
	List *rows = site_catalog(
		nullptr,
		"SELECT attname, partexprs IS NOT NULL OR EXISTS (SELECT FROM pg_opclass WHERE oid = ANY (partclass) AND NOT opcdefault) "
		"FROM %s WHERE partrelid IN (SELECT relid FROM pg_partition_tree(%s) UNION SELECT * FROM pg_partition_ancestors(%s))",
		PARTITION_KEYS, draft->target->oid, draft->target->oid);
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		char *name = pstrdup(quote_identifier(row[0]));

		/* Each partition's transfer would work out a default for itself. */
		if (!strings_contain(draft->transfer->columns, name))
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg(
					"cannot copy into the shards of %s without its partition key %s",
					draft->target->name, name));
		keys = strings_add(keys, name);
		if (is_true(row[1]))
			keys = strings_add(keys, nullptr);
	}
	return keys;
}

/* The first transfer must also see the rows that belong nowhere, to fail on them. */
static void
transfers_filter(const Draft *draft, List *drafts)
{
	List *keys = partition_keys(draft);
	List *conditions = NIL;
	List *rows = site_catalog(
		nullptr,
		"SELECT pg_get_partition_constraintdef(leaf::oid) FROM unnest(%s) AS leaf",
		strings_literal(draft->target->leaves));
	ListCell *cell;

	foreach (cell, first_column(rows))
	{
		char *bounds = lfirst(cell);

		if (!bounds || !(bounds = bounds_for_source(draft, keys, bounds)))
			return;
		conditions = lappend(conditions, psprintf("(%s)", bounds));
	}
	foreach (cell, drafts)
		((Draft *) lfirst(cell))->transfer->condition =
			foreach_current_index(cell) > 0
				? list_nth(conditions, foreach_current_index(cell))
				: psprintf("(%s OR (%s) IS NOT TRUE)",
						   (char *) linitial(conditions),
						   list_length(conditions) > 1
							   ? strings_join(list_copy_tail(conditions, 1),
											  " OR ")
							   : "false");
}

/* The partition's table, as if its source had just the columns that route.c writes. */
static Draft *
draft_for_partition(const Copy *copy, const Draft *whole,
					const TableInfo *partition, const List *columns)
{
	Site site = target_site(partition->server);
	Draft *draft = palloc0(sizeof(Draft));
	Transfer *transfer = palloc0(sizeof(Transfer));
	List *theirs;
	ListCell *cell;

	transfer->source = whole->transfer->source;

	transfer->server = partition->server;
	transfer->target =
		partition->server ? partition->remote_name : partition->name;
	draft->transfer = transfer;
	draft->source = partition;

	theirs = linitial(columns_describe(&site, list_make1(transfer->target)));
	foreach (cell, whole->target_columns)
	{
		const ColumnInfo *column =
			column_named(columns, ((ColumnInfo *) lfirst(cell))->name);
		ColumnInfo *counterpart = column_named(theirs, column->remote_name);

		if (((ColumnInfo *) lfirst(cell))->generated)
			continue;
		if (!counterpart || counterpart->generated)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("column %s of %s is missing or generated in %s",
						   column->remote_name, partition->name,
						   transfer->target));
		draft->columns = lappend(draft->columns, counterpart);
	}
	targets_fit(copy, &site, list_make1(draft));

	transfer->parent = whole->target->name;
	transfer->partition = partition->name;
	transfer->source_types = whole->transfer->source_types;
	transfer->inputs = whole->transfer->inputs;
	transfer->outputs = whole->transfer->outputs;
	transfer->binary = whole->transfer->binary;
	return draft;
}

/* Returns a Draft for each partition of a target that has foreign ones. */
List *
shards_expand(const Copy *copy, const Draft *whole)
{
	List *columns = columns_describe(nullptr, whole->target->leaves);
	List *drafts = NIL;
	List *names = NIL;
	ListCell *cell;
	ListCell *own;

	if (whole->traits->has_triggers || whole->traits->has_rules)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot copy into the shards of %s, which has triggers or rules here",
				whole->target->name));

	forboth (cell, tables_describe(nullptr, whole->target->leaves), own,
			 columns)
	{
		TableInfo *partition = lfirst(cell);

		if (partition->server)
			server_require(partition->server);
		if (!site_catalog(
				nullptr, "SELECT WHERE pg_relation_is_updatable(%s, false) > 0",
				partition->oid))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("foreign table %s does not allow inserts",
						   partition->name));
		drafts = lappend(drafts, draft_for_partition(copy, whole, partition,
													 lfirst(own)));
		names = lappend(names, partition->name);
	}

	if (drafts)
		((Draft *) linitial(drafts))->transfer->partitions = names;
	transfers_filter(whole, drafts);
	return drafts;
}

/*
 * A row's partition key must be the same for each transfer that reads it.  Only a
 * table under a snapshot can promise that.
 */
void
shards_require_steady(const Copy *copy)
{
	ListCell *outer;
	ListCell *cell;

	foreach (outer, copy->transfers)
	{
		const Transfer *transfer = lfirst(outer);

		foreach (cell, list_length(transfer->partitions) > 1
						   ? transfer->portions
						   : NIL)
			if (!((Portion *) lfirst(cell))->held ||
				((Portion *) lfirst(cell))->unsteady)
				ereport(
					ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("cannot copy %s into the shards of %s",
						   transfer->source, transfer->parent),
					errdetail(
						"The source is read once for each partition, so it must be a table that is read at one moment."),
					errhint(
						"Leave \"consistent\" on.  Copy a view or another wrapper's table into a plain table first."));
	}
}
