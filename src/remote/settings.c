/*
 * settings.c
 *		Giving a transaction on another server its settings.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "remote/connection.h"

/* How soon a query ends when its connection is closed */
#define WATCH_MS "250"

/* Once for each connection. */
void
settings_survey(Remote *remote)
{
	List *rows = remote_query(
		remote,
		"SET LOCAL search_path = pg_catalog, pg_temp; "
		"SELECT version() !~ 'Visual C|mingw|msvc|windows', current_setting('synchronous_commit') = 'off',"
		"  (SELECT string_agg(CASE context WHEN 'user' THEN '+' ELSE '-' END || lower(name) || ' ', '') FROM pg_settings),"
		"  EXISTS (SELECT FROM pg_class WHERE relkind = 'f' OR relpersistence = 'u')");
	char **row = rows ? linitial(rows) : nullptr;

	if (!row || !row[0] || !row[1] || !row[2])
		elog(ERROR, "server \"%s\" did not describe its settings",
			 NameStr(remote->server));
	remote->watches_client = row[0][0] == 't';
	remote->has_unsafe_tables = !row[3] || row[3][0] == 't';
	remote->commits_loosely = row[1][0] == 't';
	remote->settings = MemoryContextStrdup(TopMemoryContext, row[2]);
}

/* Had it any unlogged or foreign ones, when we connected? */
bool
remote_has_unsafe_tables(const Remote *remote)
{
	return remote->has_unsafe_tables;
}

/* A setting that the server does not have, or keeps from its users, is left out. */
static void
setting_append(StringInfo sql, const Remote *remote, const char *setting,
			   bool local)
{
	const char *value = strchr(setting, '=');
	char *name = pnstrdup(setting, value - setting);

	for (char *letter = name; *letter; letter++)
		*letter = (char) pg_ascii_tolower((unsigned char) *letter);
	if (strstr(remote->settings, psprintf("+%s ", name)) ||
		(strchr(name, '.') &&
		 !strstr(remote->settings, psprintf("-%s ", name))))
		appendStringInfo(sql, "pg_catalog.set_config(%s, %s, %s), ",
						 quote_literal_cstr(name),
						 value[1] == REMOTE_DEFAULT[0]
							 ? "NULL"
							 : quote_literal_cstr(value + 1),
						 local ? "true" : "false");
}

/*
 * A query that makes these settings, each "name=value", for the transaction or the
 * session.  It also sees to it that the work ends when we go, and not before, and
 * that a commit which we hear of is safe.
 */
char *
remote_settings(const Remote *remote, const List *settings, bool local)
{
	List *all = list_make4("statement_timeout=0", "lock_timeout=0",
						   "idle_in_transaction_session_timeout=0",
						   "transaction_timeout=0");
	StringInfoData sql;
	ListCell *cell;

	if (remote->watches_client)
		all = lappend(all, "client_connection_check_interval=" WATCH_MS);
	if (remote->commits_loosely)
		all = lappend(all, "synchronous_commit=on");

	initStringInfo(&sql);
	appendStringInfoString(&sql, "SELECT ");
	foreach (cell, list_concat(all, settings))
		setting_append(&sql, remote, lfirst(cell), local);
	appendStringInfoString(&sql, "NULL");
	return sql.data;
}
