/*
 * source.c
 *		Dividing sources into portions.
 *
 * A partition is read by itself where the role may do that and would see the
 * same rows.  A postgres_fdw table is read from its server, where the role may
 * use that.  Anything else is read through the name that the user gave.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "engine/tokens.h"
#include "kinds/copy/copy.h"
#include "remote/server.h"

constexpr int64 SMALL_BYTES = 1024 * 1024;

/* How a table that we have come to relates to the source. */
typedef struct Route
{
	const Copy *copy;
	Transfer *transfer;
	Site site;
	const char *alias;		/* the source's own name, for the filter */
	const char *projection; /* of a foreign table's columns, or NULL */
	bool only;
	bool
		blind; /* the server is down, so the table is taken to be a plain one */
} Route;

static void route_follow(const Route *route, const TableInfo *table);

static bool
has_blocks(const Route *route, const TableInfo *table)
{
	return route->copy->consistent && table->readable &&
		   table->kind != RELKIND_VIEW &&
		   table->kind != RELKIND_FOREIGN_TABLE &&
		   (route->only || !table->has_foreign) &&
		   (route->blind || has_tid_range_scans(site_version(&route->site)));
}

/* Then one statement reads it all, and needs no holder. */
static bool
is_all_there_is(const Route *route, const TableInfo *table)
{
	const Copy *copy = route->copy;

	return list_length(copy->transfers) == 1 && !route->transfer->families &&
		   !copy->recipes &&
		   (route->transfer->serial ||
			(table->kind != RELKIND_VIEW && !table->has_foreign &&
			 table->bytes <=
				 (copy->chunk_bytes ? copy->chunk_bytes : SMALL_BYTES)));
}

static Division
division_for(const Route *route, const TableInfo *table)
{
	if (is_all_there_is(route, table))
		return BY_NOTHING;
	if (has_blocks(route, table))
		return BY_BLOCKS;
	if (route->transfer->serial)
		return BY_NOTHING;
	return route->copy->key || (table->kind != RELKIND_VIEW &&
								table->kind != RELKIND_FOREIGN_TABLE)
			   ? BY_KEY
			   : BY_NOTHING;
}

static void
portion_add(const Route *route, const TableInfo *table)
{
	const Copy *copy = route->copy;
	Portion *portion = palloc0(sizeof(Portion));
	char *from = psprintf("%s%s", route->only ? "ONLY " : "", table->name);

	portion->server = unconstify(char *, route->site.server);
	portion->relation = table->name;
	portion->only = route->only;
	portion->unsteady =
		table->kind == RELKIND_VIEW || (table->has_foreign && !route->only);
	portion->division = division_for(route, table);
	portion->held =
		copy->consistent && table->kind != RELKIND_FOREIGN_TABLE &&
		(portion->division != BY_NOTHING || list_length(copy->transfers) > 1 ||
		 route->transfer->families);
	portion->sifted =
		copy->filter || route->transfer->condition || table->secured;
	portion->complex = table->exotic || table->kind != RELKIND_RELATION ||
					   (!route->only && list_length(table->leaves) > 1);

	if (route->projection)
		from = psprintf("(SELECT %s%s FROM %s)",
						portion->division == BY_BLOCKS ? "ctid, xmin, " : "",
						route->projection, from);
	portion->from = psprintf("%s AS %s", from, route->alias);
	route->transfer->portions = lappend(route->transfer->portions, portion);
}

/* Would it mean the same on another server? */
static bool
filter_is_portable(const char *filter)
{
	int count;
	const Token *tokens = tokens_scan(filter, &count);
	List *words = NIL;

	for (int i = 0; i < count; i++)
	{
		if (token_is(&tokens[i], "select") || token_is(&tokens[i], "table"))
			return false;
		if (i + 1 < count && tokens[i + 1].symbol == '(')
			words = lappend(words, pstrdup(token_word(&tokens[i])));
	}
	return !site_catalog(
		nullptr,
		"SELECT FROM pg_proc WHERE oid >= 16384 AND proname = ANY (%s)",
		strings_literal(words));
}

/* A shard that is down is no reason not to begin with the others. */
static const TableInfo *
remote_describe(Route *route, const TableInfo *table)
{
	TableInfo *guess = palloc(sizeof(TableInfo));

	route->blind = route->transfer->families && !site_is_up(&route->site);
	if (!route->blind)
		return linitial(
			tables_describe(&route->site, list_make1(table->remote_name)));
	*guess = (TableInfo){.name = table->remote_name,
						 .kind = RELKIND_RELATION,
						 .readable = true,
						 .secured = true,
						 .exotic = true};
	return guess;
}

/* Returns false if the table must be read through its wrapper. */
static bool
route_go_remote(const Route *route, const TableInfo *table)
{
	Route onward = *route;
	const TableInfo *remote;
	List *outputs = NIL;
	bool renames = false;
	ListCell *cell;

	if (site_is_remote(&route->site) || !table->readable ||
		!server_is_usable(table->server) ||
		(route->copy->filter && !filter_is_portable(route->copy->filter)))
		return false;

	foreach (cell, (List *) linitial(
					   columns_describe(nullptr, list_make1(table->oid))))
	{
		ColumnInfo *column = lfirst(cell);

		renames |= strcmp(column->name, column->remote_name) != 0;
		outputs =
			lappend(outputs, psprintf("%s%s%s AS %s", column->remote_name,
									  column->builtin ? "::" : "",
									  column->builtin ? column->builtin : "",
									  column->name));
	}
	onward.site = (Site){.server = table->server};
	onward.projection = strings_join(outputs, ", ");
	onward.only = false;
	remote = remote_describe(&onward, table);

	/* A key would be sampled there under one name, and compared under another. */
	if (renames && !has_blocks(&onward, remote))
		return false;
	route_follow(&onward, remote);
	return true;
}

/* Returns false if the table must be read as one. */
static bool
route_go_down(const Route *route, const TableInfo *table)
{
	Family *family = palloc(sizeof(Family));
	Route onward = *route;
	List *leaves;
	ListCell *cell;

	if (table->secured || !table->readable || route->transfer->serial ||
		route->copy->recipes ||
		!(table->has_foreign ||
		  (has_blocks(route, table) && !is_all_there_is(route, table))))
		return false;

	leaves = tables_describe(&route->site, table->leaves);
	foreach (cell, leaves)
		if (((TableInfo *) lfirst(cell))->secured ||
			!((TableInfo *) lfirst(cell))->readable)
			return false;

	*family = (Family){unconstify(char *, route->site.server), table->name,
					   table->leaves};
	route->transfer->families = lappend(route->transfer->families, family);
	onward.only = true;
	foreach (cell, leaves)
		route_follow(&onward, lfirst(cell));
	return true;
}

static void
route_follow(const Route *route, const TableInfo *table)
{
	bool has_descendants = table->kind == RELKIND_PARTITIONED_TABLE ||
						   list_length(table->leaves) > 1;

	CHECK_FOR_INTERRUPTS();
	if (has_descendants && !route->only
			? route_go_down(route, table)
			: table->server && route_go_remote(route, table))
		return;
	portion_add(route, table);
}

static List *
sources_names(const Copy *copy)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
		names = lappend(names, ((Transfer *) lfirst(cell))->source);
	return names;
}

/* Gives each transfer its portions and families, anew. */
void
sources_divide(Copy *copy)
{
	Site site = {.server = copy->server};
	const Recipe *recipe = copy->recipes ? linitial(copy->recipes) : nullptr;
	ListCell *cell;

	foreach (cell, tables_describe(&site, sources_names(copy)))
	{
		TableInfo *table = lfirst(cell);
		Transfer *transfer =
			list_nth(copy->transfers, foreach_current_index(cell));

		transfer->portions = transfer->families = NIL;
		route_follow(&(Route){.copy = copy,
							  .transfer = transfer,
							  .site = site,
							  .alias = quote_identifier(table->relname),
							  .only = recipe && strncmp(recipe->relation,
														"ONLY ", 5) == 0},
					 table);
	}
}

/* The target was made, and the casts were chosen, for these. */
void
sources_require_types(const Copy *copy)
{
	ListCell *cell;

	foreach (cell, columns_describe(&(Site){.server = copy->server},
									sources_names(copy)))
	{
		const Transfer *transfer =
			list_nth(copy->transfers, foreach_current_index(cell));
		const char *altered = column_altered(lfirst(cell), transfer->inputs,
											 transfer->source_types);

		if (altered)
			cannot_resume(transfer, psprintf("column %s of %s was altered",
											 altered, transfer->source));
	}
}

/* Has a table on this server gained or lost a partition or child? */
bool
families_have_changed(const Copy *copy, const char *server)
{
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, copy->transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->families)
		{
			Family *family = lfirst(cell);
			TableInfo *table;

			if (!string_equal(family->server, server))
				continue;
			table = linitial(tables_describe(&(Site){.server = server},
											 list_make1(family->relation)));
			if (strcmp(strings_format(table->leaves),
					   strings_format(family->leaves)) != 0)
				return true;
		}
	return false;
}
