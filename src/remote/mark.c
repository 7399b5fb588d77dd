/*
 * mark.c
 *		Done marks on another server.
 *
 * A task that writes there inserts a row in the same transaction, with a note of
 * what it did.  If we never hear of the commit, the next attempt finds the row;
 * and if the commit is still under way, the row's key makes that attempt wait.
 *
 * Each role has a table of its own, so that none can forge or remove another's
 * marks, or make it run a trigger.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/memutils.h"

#include "remote/connection.h"
#include "remote/mark.h"

#define IS "OPERATOR(pg_catalog.=)"
#define TABLE_NAME "('fanout_done_' || current_user)::name"
#define FIND_TABLE                                                             \
	"SELECT oid::regclass FROM pg_class WHERE relname = " TABLE_NAME           \
	" AND relkind = 'r' AND relpersistence = 'p'"                              \
	"  AND (SELECT rolname = current_user OR rolsuper FROM pg_roles WHERE oid = relowner) ORDER BY oid LIMIT 1"
#define CATALOG_PATH "SET LOCAL search_path = pg_catalog, pg_temp; "

static char *
first_value(const List *rows)
{
	return rows ? ((char **) linitial(rows))[0] : nullptr;
}

/* In the role's own search_path if it can be, and else wherever it can. */
static char *
table_create(Remote *remote)
{
	char *path = first_value(
		remote_query(remote, "SELECT pg_catalog.current_schemas(false)"));
	char *name;
	List *rows;

	rows = remote_query(
		remote,
		psprintf(
			"BEGIN READ WRITE; " CATALOG_PATH
			"SELECT pg_advisory_xact_lock(hashtext(" TABLE_NAME "));"
			"SELECT (" FIND_TABLE
			"), quote_ident(current_user), quote_ident(coalesce((%s::name[])[1], 'public')), ("
			"  SELECT format('%%I.%%I', nspname, " TABLE_NAME
			") FROM pg_namespace"
			"  WHERE has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')"
			"    AND nspname !~ '^(pg_|information_schema$)' ORDER BY array_position(%s::name[], nspname), oid LIMIT 1)",
			quote_literal_cstr(path ? path : "{}"),
			quote_literal_cstr(path ? path : "{}")));
	if (rows == NIL)
		elog(ERROR, "a query of the catalogs returned no row");

	name =
		first_value(rows) ? first_value(rows) : ((char **) linitial(rows))[3];
	if (!name)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg(
				"permission denied to create the table of done marks on server \"%s\"",
				NameStr(remote->server)),
			errdetail(
				"A task records there that it is done, in the transaction that does its work."),
			errhint(
				"On that server, run: GRANT USAGE, CREATE ON SCHEMA %s TO %s",
				((char **) linitial(rows))[2], ((char **) linitial(rows))[1]));
	if (!first_value(rows))
		remote_query(
			remote,
			psprintf(
				"CREATE TABLE %s (job uuid, task int8, round int8, note text, PRIMARY KEY (job, task, round));"
				"COMMENT ON TABLE %s IS 'Done marks of pg_fanout jobs that run from another server'",
				name, name));
	remote_query(remote, "COMMIT");
	return name;
}

/* Its name.  The first call on a connection must be outside a transaction. */
const char *
marks_table(Remote *remote)
{
	if (!remote->marks)
	{
		char *name = first_value(remote_query(remote, CATALOG_PATH FIND_TABLE));

		if (!name)
			name = table_create(remote);
		remote->marks = MemoryContextStrdup(TopMemoryContext, name);
	}
	return remote->marks;
}

/* FROM and WHERE */
char *
marks_of_job(Remote *remote, const char *job)
{
	return psprintf("FROM %s WHERE job " IS " %s", marks_table(remote),
					quote_literal_cstr(job));
}

static char *
mark_condition(const Mark *mark)
{
	return psprintf("job " IS " %s AND task " IS " " INT64_FORMAT
					" AND round " IS " " INT64_FORMAT,
					quote_literal_cstr(mark->job), mark->task, mark->round);
}

char *
mark_insert(Remote *remote, const Mark *mark, const char *note)
{
	return psprintf("INSERT INTO %s VALUES (%s, " INT64_FORMAT ", " INT64_FORMAT
					", %s)",
					marks_table(remote), quote_literal_cstr(mark->job),
					mark->task, mark->round, quote_literal_cstr(note));
}

char *
mark_update(Remote *remote, const Mark *mark, const char *note)
{
	return psprintf("UPDATE %s SET note = %s WHERE %s", marks_table(remote),
					quote_literal_cstr(note), mark_condition(mark));
}

/*
 * Outside a transaction: the mark's note, or NULL if there is no such mark, once
 * any attempt that might yet commit one is over.
 */
char *
mark_await(Remote *remote, const Mark *mark)
{
	char *insert = mark_insert(remote, mark, "");

	return first_value(remote_query(
		remote,
		psprintf(
			"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; %s; %s ON CONFLICT DO NOTHING; ROLLBACK; SELECT note FROM %s WHERE %s",
			remote_settings(remote, NIL, true), insert, marks_table(remote),
			mark_condition(mark))));
}
