/*
 * each.c
 *		fanout each
 *
 * fanout.for_each runs its keys in the hub.  With --on they are meant for the
 * other database, so we run them there and bring the rows over.
 */
#include "postgres_fe.h"

#include "access/transam.h"

#include "call.h"
#include "commands.h"
#include "hub.h"
#include "link.h"
#include "options.h"
#include "query.h"
#include "text.h"

/* Only a built-in type that names no objects is the same in the hub. */
static char *
key_type(Oid type)
{
	char *name =
		type >= FirstGenbkiObjectId
			? nullptr
			: query_value(
				  hub(),
				  "SELECT format_type(oid, -1) FROM pg_type"
				  " WHERE oid = $1 AND typtype <> 'p' AND typname !~ '^_?reg'",
				  PARAMS(psprintf("%u", type)));

	return name ? name : "text";
}

static void
keys_begin_copy(const PGresult *first)
{
	PQExpBuffer sql = createPQExpBuffer();

	appendPQExpBufferStr(sql, "CREATE TEMP TABLE fanout_keys (");
	for (int i = 0; i < PQnfields(first); i++)
		appendPQExpBuffer(sql, "%skey%d %s", i > 0 ? ", " : "", i + 1,
						  key_type(PQftype(first, i)));
	appendPQExpBufferStr(
		sql, ") ON COMMIT DROP; COPY pg_temp.fanout_keys FROM STDIN");
	query_script(hub(), sql->data);
	destroyPQExpBuffer(sql);
}

static void
keys_copy_row(const PGresult *row)
{
	const char **values = pg_malloc((PQnfields(row) + 1) * sizeof(char *));

	for (int i = 0; i < PQnfields(row); i++)
		values[i] = PQgetisnull(row, 0, i) ? nullptr : PQgetvalue(row, 0, i);
	query_copy_row(hub(), PQnfields(row), values);
	free(values);
}

/*
 * Returns what reads the rows in the hub.  That is the same whenever the user's
 * query is, which a query on a new table would not be, so a repeat is noticed.
 */
static char *
keys_bring(PGconn *on, const char *query)
{
	PGresult *result;

	/*
	 * A change would stay even if no job came of it.  In these forms, values
	 * read back exactly.
	 */
	query_script(on, "BEGIN READ ONLY; SET LOCAL DateStyle = ISO;"
					 "SET LOCAL extra_float_digits = 3");
	if (!PQsendQueryParams(on, query, 0, nullptr, nullptr, nullptr, nullptr, 0))
		query_check(on, nullptr);
	PQsetSingleRowMode(on);
	for (bool first = true; (result = PQgetResult(on)) != nullptr;
		 first = false)
	{
		if (PQresultStatus(result) != PGRES_FATAL_ERROR &&
			PQnfields(result) == 0)
			fail(EXIT_USAGE, "--keys must be a query that returns rows");
		query_check(on, result);
		if (first)
			keys_begin_copy(result);
		if (PQntuples(result) > 0)
			keys_copy_row(result);
		PQclear(result);
	}
	query_copy_end(hub());
	query_script(on, "COMMIT");
	query_script(
		hub(),
		"DECLARE fanout_keys NO SCROLL CURSOR FOR TABLE pg_temp.fanout_keys");
	return psprintf("FETCH ALL FROM fanout_keys -- %s", text_safe(query));
}

ExitCode
command_each(char **arguments)
{
	const char *keys = option("keys");
	Call *call = call_new("for_each");
	PGconn *on;

	if (!keys)
		fail(EXIT_USAGE, "--keys is missing; see \"fanout each --help\"");
	on = call_connect("on", "server");
	call_begin_transaction();
	call_adopt_settings(on);
	call_add(call, "keys", on ? keys_bring(on, keys) : keys);
	call_add(call, "statement", arguments[0]);
	links_make(on, nullptr);
	call_add_link(call, "server", on);
	PQfinish(on);
	return call_commit(call_submit(call));
}
