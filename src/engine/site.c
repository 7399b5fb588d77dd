/*
 * site.c
 *		Asking the server that has the tables, be it this one or another.
 *
 * All that split and copy know of tables comes through here, as SQL text in and
 * text out, with the caller's own privileges.  So none of it depends on where
 * the tables are.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/identity.h"
#include "engine/site.h"
#include "engine/transaction.h"
#include "errcodes.h"

#define CATALOG_PATH "pg_catalog, pg_temp"

static const char *const settings[][2] = {
	/* Values must read back the same in any session. */
	{"DateStyle", "ISO"},
	{"IntervalStyle", "postgres"},
	{"extra_float_digits", "3"},
	{"array_nulls", "on"},
	{"xmloption", "content"},

	/* These queries are over before either would pay. */
	{"jit", "off"},
	{"max_parallel_workers_per_gather", "0"},
};

static void
local_set(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
}

/* Until the current nesting level of settings ends. */
void
site_fix_settings(void)
{
	for (size_t i = 0; i < lengthof(settings); i++)
		local_set(settings[i][0], settings[i][1]);
}

static List *
local_rows(const SPITupleTable *table)
{
	List *rows = NIL;

	for (uint64 i = 0; table && i < table->numvals; i++)
	{
		char **row = palloc(table->tupdesc->natts * sizeof(char *));

		for (int column = 0; column < table->tupdesc->natts; column++)
			row[column] =
				SPI_getvalue(table->vals[i], table->tupdesc, column + 1);
		rows = lappend(rows, row);
	}
	return rows;
}

static List *
local_run(Snapshot snapshot, const char *sql, bool catalog, int64 *count)
{
	MemoryContext context = CurrentMemoryContext;
	int nest_level = NewGUCNestLevel();
	List *rows;

	site_fix_settings();
	if (catalog)
	{
		local_set("search_path", CATALOG_PATH);
		local_set("client_min_messages", "warning");
	}

	PushActiveSnapshot(snapshot ? snapshot : GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(sql, snapshot != nullptr, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	MemoryContextSwitchTo(context);
	rows = local_rows(SPI_tuptable);
	*count = (int64) SPI_processed;
	SPI_finish();
	MemoryContextSwitchTo(context);
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);
	return rows;
}

Remote *
site_remote(const Site *site)
{
	return remote_connect(site->server, site->line);
}

static void
site_connect(void *site)
{
	site_remote(site);
}

/* Any trouble but an outage is an error. */
bool
site_is_up(const Site *site)
{
	ErrorData *error = transaction_try(site_connect, unconstify(Site *, site));

	if (error && !is_outage(error->sqlerrcode))
		ReThrowError(error);
	return !error;
}

/* A statement that makes another server read and write values as we do. */
char *
site_preamble(const Site *site, bool catalog)
{
	List *all = list_make2("search_path=" REMOTE_DEFAULT,
						   psprintf("TimeZone=%s",
									GetConfigOption("TimeZone", false, false)));

	if (site->session)
		all = list_concat(all, identity_exports(site->session));
	for (size_t i = 0; i < lengthof(settings); i++)
		all = lappend(all, psprintf("%s=%s", settings[i][0], settings[i][1]));
	all = lappend(all, catalog ? "client_min_messages=warning"
							   : "client_min_messages=notice");
	if (catalog)
		all = lappend(all, "search_path=" CATALOG_PATH);
	return psprintf("%s; ", remote_settings(site_remote(site), all, true));
}

static List *
site_run(const Site *site, const char *sql, bool catalog, int64 *count)
{
	Remote *remote;
	char *preamble;
	List *rows;

	if (!site_is_remote(site))
		return local_run(site ? site->snapshot : nullptr, sql, catalog, count);

	preamble = site_preamble(site, catalog);
	remote = site_remote(site);
	rows = remote_query(remote, psprintf("%s%s", preamble, sql));
	*count = remote_count(remote);
	return rows;
}

/* Under the caller's search_path: the SQL must qualify what it names. */
List *
site_query(const Site *site, const char *sql)
{
	int64 count;

	return site_run(site, sql, false, &count);
}

/* With only pg_catalog in the path.  Names come back qualified. */
List *
site_catalog(const Site *site, const char *format, ...)
{
	StringInfoData sql;
	int64 count;
	int needed;

	initStringInfo(&sql);
	do
	{
		va_list arguments;

		va_start(arguments, format);
		needed = appendStringInfoVA(&sql, format, arguments);
		va_end(arguments);
		enlargeStringInfo(&sql, needed);
	} while (needed > 0);
	return site_run(site, sql.data, true, &count);
}

/* The first value of the first row, or NULL. */
char *
site_value(const Site *site, const char *sql)
{
	List *rows = site_query(site, sql);

	return rows ? first_row(rows)[0] : nullptr;
}

/* As site_query, for one statement that writes.  Returns how many rows. */
int64
site_execute(const Site *site, const char *sql)
{
	int64 count;

	site_run(site, sql, false, &count);
	return count;
}

/* A user's statement, in a transaction: under the session's settings, and none of ours. */
int64
site_run_statement(const Site *site, const char *sql)
{
	Remote *remote = site_remote(site);
	List *all = NIL;
	int64 count;

	for (size_t i = 0; i < lengthof(settings); i++)
		all = lappend(all, psprintf("%s=" REMOTE_DEFAULT, settings[i][0]));
	all = lappend(list_concat(all, identity_exports(site->session)), "jit=off");
	remote_query(remote, remote_settings(remote, all, true));
	remote_pipe(remote, sql, nullptr);
	remote_pipe_send(remote, true);
	count = remote_pipe_take(remote, 0, nullptr);
	remote_pipe_end(remote);
	return count;
}

/* As PG_VERSION_NUM */
int
site_version(const Site *site)
{
	return site_is_remote(site) ? remote_version(site_remote(site))
								: PG_VERSION_NUM;
}
