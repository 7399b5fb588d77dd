/*
 * call.c
 *		A call of one of the extension's functions, made from the options.
 *
 * Links, job and settings are made in one transaction.  Until it commits, Ctrl-C
 * just ends the command, and nothing is left.
 */
#include "postgres_fe.h"

#include "call.h"
#include "follow.h"
#include "hub.h"
#include "job.h"
#include "link.h"
#include "options.h"
#include "query.h"
#include "url.h"

void
call_begin_transaction(void)
{
	query_script(hub(), "BEGIN ISOLATION LEVEL READ COMMITTED;"
						"SET LOCAL client_connection_check_interval = '250ms'");
}

/* Our own connection to the URL in an option, if it is given. */
PGconn *
call_connect(const char *url_option, const char *server_option)
{
	if (!option(url_option) && !option(server_option) && !hub_url())
		query_hint_missing_table("Name your database with --on or --db.");
	if (!option(url_option))
		return nullptr;
	if (option(server_option))
		fail(EXIT_USAGE, "--%s and --%s cannot be used together", url_option,
			 server_option);
	return url_connect(option(url_option), psprintf("--%s", url_option));
}

/*
 * A job takes these from its submitter to the other server.  The user's SQL
 * should mean what it would mean in psql there.
 */
void
call_adopt_settings(PGconn *conn)
{
	PGresult *settings;

	if (!conn)
		return;
	settings = query_run(
		conn,
		"SELECT name, pg_catalog.current_setting(name) FROM pg_catalog.unnest("
		"'{search_path, TimeZone, DateStyle, IntervalStyle}'::pg_catalog.text[]) name",
		NO_PARAMS);
	for (int row = 0; row < PQntuples(settings); row++)
		PQclear(query_run(hub(), "SELECT pg_catalog.set_config($1, $2, true)",
						  PARAMS(PQgetvalue(settings, row, 0),
								 PQgetvalue(settings, row, 1))));
	PQclear(settings);
}

Call *
call_new(const char *function)
{
	Call *call = pg_malloc0(sizeof(Call));

	initPQExpBuffer(&call->sql);
	appendPQExpBuffer(&call->sql, "SELECT * FROM fanout.%s(", function);
	return call;
}

static void
call_append(Call *call, const char *parameter, const char *value, bool is_list)
{
	if (call->count == MAX_CALL_ARGUMENTS)
		abort();
	appendPQExpBuffer(&call->sql, "%s\"%s\" => ", call->count > 0 ? ", " : "",
					  parameter);
	call->values[call->count++] = value;
	appendPQExpBuffer(&call->sql,
					  is_list ? "regexp_split_to_array($%d, ' *, *')" : "$%d",
					  call->count);
}

/* A NULL value leaves the parameter at its default. */
void
call_add(Call *call, const char *parameter, const char *value)
{
	if (value)
		call_append(call, parameter, value, false);
}

void
call_add_link(Call *call, const char *parameter, PGconn *conn)
{
	call_add(call, parameter, conn ? link_name(conn) : nullptr);
}

/* Adds the options that are parameters. */
PGresult *
call_try(Call *call)
{
	for (const Option *entry = options; entry->name; entry++)
		if (option_value(entry) && entry->use == USE_PARAMETER)
			call_append(call, option_sql_name(entry), option_value(entry),
						entry->type == OPT_LIST);
	appendPQExpBufferChar(&call->sql, ')');
	return PQexecParams(hub(), call->sql.data, call->count, nullptr,
						call->values, nullptr, nullptr, 0);
}

/* The same, but the result is never an error. */
PGresult *
call_run(Call *call)
{
	return query_check(hub(), call_try(call));
}

/* Gives the job the settings that are on the command line. */
void
call_configure(const char *job)
{
	for (const Option *entry = options; entry->name; entry++)
		if (option_value(entry) && entry->use == USE_SETTING)
			PQclear(query_run(hub(), "SELECT fanout.configure($1, $2, $3)",
							  PARAMS(job, option_sql_name(entry),
									 option_value(entry))));
}

/* Runs a call that makes a job, configures that, and returns its id. */
char *
call_submit(Call *call)
{
	char *job = PQgetvalue(call_run(call), 0, 0);

	links_assign(job);
	call_configure(job);
	return job;
}

/* Waits for the job, or with --detach only names it. */
ExitCode
call_follow(const char *job)
{
	if (!option("detach"))
		return follow(job, true);
	if (option("json"))
		job_print_json(job);
	else
		puts(job);
	return EXIT_OK;
}

/* Lets the job run, and follows it. */
ExitCode
call_commit(const char *job)
{
	follow_catch_interrupt();
	query_script(hub(), "COMMIT");
	return call_follow(job);
}
