/*
 * copy.c
 *		fanout copy
 */
#include "postgres_fe.h"

#include "call.h"
#include "commands.h"
#include "hub.h"
#include "link.h"
#include "options.h"
#include "query.h"
#include "text.h"

/* A schema that we have made on the target, until there is a job to fill it. */
static PGconn *target;
static const char *unused_schema;

static void
copy_check_options(char **tables)
{
	if (!hub_url() && !(option("from") || option("source-server")))
		fail(EXIT_USAGE, "--from is missing; see \"fanout copy --help\"");
	if (!hub_url() && !(option("to") || option("target-server")))
		fail(EXIT_USAGE, "--to is missing; see \"fanout copy --help\"");
	if (!tables[0] == !option("schema"))
		fail(EXIT_USAGE, "give either tables or --schema");
	if (option("schema") && option("source-server"))
		fail(EXIT_USAGE, "--schema cannot be used with --source-server");
}

/* An option that only fanout.copy has, if one is given. */
static const char *
option_for_one_table(void)
{
	static const char *const names[] = {"to-table", "filter", "columns", "key",
										"no-consistent"};

	for (size_t i = 0; i < lengthof(names); i++)
		if (option(names[i]))
			return names[i];
	return nullptr;
}

static char *
array_of(char **items)
{
	PQExpBuffer array = createPQExpBuffer();

	for (int i = 0; items[i]; i++)
		appendPQExpBuffer(array, "%c%s", i == 0 ? '{' : ',',
						  text_quote(items[i], '"', ""));
	appendPQExpBufferChar(array, '}');
	return array->data;
}

/*
 * One row: the sources' count, their names as an array, the first one's name,
 * its own and its schema's name, and whether all share that schema.
 */
#define SUMMARY(sources)                                                       \
	"SELECT count(*), array_agg(source) AS sources, min(source) AS source,"    \
	"       min(relname) AS relname, min(nspname) AS nspname,"                 \
	"       count(DISTINCT nspname) > 1 AS scattered"                          \
	" FROM (" sources ") s"
#define TABLES                                                                 \
	"SELECT format('%I.%I', nspname, relname) AS source, relname, nspname"     \
	" FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"

/* A child is left out if it is read with an ancestor. */
static PGresult *
sources_in_schema(PGconn *source)
{
	PGresult *sources = query_run(
		source,
		SUMMARY(
			TABLES
			" WHERE nspname = $1 AND relkind IN ('r', 'p')"
			"   AND NOT starts_with(relname, 'fanout_done_')"
			"   AND NOT EXISTS (SELECT FROM pg_inherits JOIN pg_class p ON p.oid = inhparent"
			"                   WHERE inhrelid = c.oid AND p.relnamespace = n.oid)"
			"   AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'e'"
			"                   AND classid = 'pg_class'::regclass AND objid = c.oid)"
			" ORDER BY relname"),
		PARAMS(option("schema")));

	if (!query_field(sources, 0, "source"))
		fail(EXIT_REFUSED, "the source has no tables in schema \"%s\"",
			 option("schema"));
	return sources;
}

/* We have no connection of our own to --source-server, and go by the names. */
static PGresult *
sources_named(PGconn *source, char **tables)
{
	if (option("source-server"))
		return query_run(
			source,
			SUMMARY(
				"SELECT source, part[cardinality(part)] AS relname,"
				"       coalesce(part[cardinality(part) - 1], 'public') AS nspname"
				" FROM unnest($1::text[]) source, parse_ident(source) part"),
			PARAMS(array_of(tables)));
	return query_run(
		source,
		SUMMARY(TABLES " WHERE c.oid = ANY ($1::regclass[]) ORDER BY relname"),
		PARAMS(array_of(tables)));
}

static void
schema_take_back(void)
{
	if (unused_schema)
		PQclear(PQexec(target, psprintf("DROP SCHEMA %s", unused_schema)));
}

static bool
schema_exists(PGconn *conn, const char *name)
{
	return query_is_true(conn,
						 "SELECT true FROM pg_namespace WHERE nspname = $1",
						 PARAMS(name));
}

/*
 * Call this with the target's link locked.  The savepoint keeps that lock after
 * an error, so the hub's other commands never count on a schema that we then
 * take back.
 */
static void
schema_provide(PGconn *conn, const char *name)
{
	PGresult *result;

	if (schema_exists(conn, name))
		return;
	query_script(hub(), "SAVEPOINT schema");
	result = PQexec(conn,
					psprintf("CREATE SCHEMA %s", query_identifier(conn, name)));
	if (PQresultStatus(result) != PGRES_COMMAND_OK)
	{
		/* Somebody else may have been quicker. */
		query_script(hub(), "ROLLBACK TO schema");
		if (!schema_exists(conn, name))
			query_check(conn, result);
	}
	else if (conn == target)
	{
		unused_schema = query_identifier(conn, name);
		before_quit(schema_take_back);
	}
}

static Call *
copy_call(const PGresult *sources, const char *schema)
{
	const char *table = option("to-table") ? option("to-table")
										   : query_field(sources, 0, "relname");
	bool is_one = strcmp(query_field(sources, 0, "count"), "1") == 0;
	Call *call = call_new(is_one ? "copy" : "copy_tables");

	if (is_one)
	{
		call_add(call, "source", query_field(sources, 0, "source"));
		call_add(call, "target",
				 query_value(hub(),
							 "SELECT format('%I.%I', $1::text, $2::text)",
							 PARAMS(schema, table)));
	}
	else if (option_for_one_table())
		fail(EXIT_USAGE, "--%s is for a copy of one table",
			 option_for_one_table());
	else
	{
		call_add(call, "sources", query_field(sources, 0, "sources"));
		call_add(call, "target_schema", schema);
	}
	return call;
}

ExitCode
command_copy(char **tables)
{
	const char *schema = option("to-schema");
	PGconn *from;
	PGresult *sources;
	Call *call;
	char *job;

	copy_check_options(tables);
	from = call_connect("from", "source-server");
	target = call_connect("to", "target-server");
	sources = tables[0] ? sources_named(from ? from : hub(), tables)
						: sources_in_schema(from ? from : hub());
	if (!schema && *query_field(sources, 0, "scattered") == 't')
		fail(EXIT_USAGE,
			 "the tables are in several schemas; name one with --to-schema");
	if (!schema)
		schema = query_field(sources, 0, "nspname");

	call_begin_transaction();
	call = copy_call(sources, schema);
	links_make(from, target);
	if (!option("target-server"))
		schema_provide(target ? target : hub(), schema);
	call_adopt_settings(from);
	call_add_link(call, "source_server", from);
	call_add_link(call, "target_server", target);
	job = call_submit(call);

	unused_schema = nullptr;
	PQfinish(from);
	PQfinish(target);
	return call_commit(job);
}
