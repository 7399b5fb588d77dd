/*
 * doctor.c
 *		fanout doctor
 */
#include "postgres_fe.h"

#include "commands.h"
#include "hub.h"
#include "options.h"
#include "query.h"
#include "state.h"
#include "table.h"
#include "text.h"
#include "url.h"

typedef enum Subject
{
	HUB = 1 << 0,
	SOURCE = 1 << 1,
	TARGET = 1 << 2
} Subject;

/* "holds" and "remedy" are SQL, over the columns of "facts". */
typedef struct Check
{
	int subjects;
	const char *severity;
	const char *wanted;
	const char *holds; /* NULL if it does not apply */
	const char *where; /* the remedy goes */
	const char *remedy;
} Check;

static const char facts[] =
	"SELECT current_setting('server_version_num')::int AS version,"
	"       current_setting('max_worker_processes')::int AS processes,"
	"       current_setting('max_connections')::int AS connections,"
	"       (SELECT count(*) FROM pg_stat_activity WHERE datid IS NOT NULL) AS clients,"
	"       (SELECT setting FROM pg_settings"
	"        WHERE name = 'shared_preload_libraries') AS libraries,"
	"       (SELECT setting::int FROM pg_settings WHERE name = 'fanout.max_workers') AS pool,"
	"       (SELECT oid FROM pg_foreign_data_wrapper WHERE fdwname = 'postgres_fdw') AS fdw,"
	"       quote_ident(current_user) AS me, e.default_version, e.installed_version"
	" FROM (SELECT) one LEFT JOIN pg_available_extensions e ON e.name = 'pg_fanout'";

#define IN_CONF "in postgresql.conf, then restart"
#define AS_SUPERUSER "as a superuser"

/* clang-format off */
static const Check checks[] = {
	{HUB, "problem", "PostgreSQL is 15 or later", "version >= 150000", nullptr, "NULL"},
	{TARGET, "problem", "PostgreSQL is 14 or later", "version >= 140000", nullptr, "NULL"},
	{SOURCE, "problem", "PostgreSQL is 12 or later", "version >= 120000", nullptr, "NULL"},
	{HUB | TARGET, "problem", "the server is a primary", "NOT pg_is_in_recovery()",
	 nullptr, "NULL"},
	{HUB, "problem", "pg_fanout's files are installed", "default_version IS NOT NULL",
	 "on the server, in pg_fanout's sources", "'make && sudo make install'"},
	{HUB, "problem", "the library is preloaded", "pool IS NOT NULL", IN_CONF,
	 "format('shared_preload_libraries = %L%s',"
	 "       concat_ws(', ', nullif(libraries, ''), 'pg_fanout'),"
	 "       CASE WHEN libraries IS NULL THEN '  # and what is there now' END)"},
	{HUB, "problem", "the database has the extension", "installed_version IS NOT NULL",
	 AS_SUPERUSER, "'CREATE EXTENSION pg_fanout;'"},
	{HUB, "problem", "the extension is up to date", "installed_version = default_version",
	 AS_SUPERUSER, "'ALTER EXTENSION pg_fanout UPDATE;'"},
	{HUB, "problem", "the role may use it",
	 "has_schema_privilege(to_regnamespace('fanout'), 'USAGE')",
	 AS_SUPERUSER, "format('GRANT USAGE ON SCHEMA fanout TO %s;', me)"},
	{HUB, "advice", "there are processes for all workers",
	 "processes >= coalesce(pool, 64) + 2", IN_CONF,
	 "'max_worker_processes = ' || coalesce(pool, 64) + 16"},
	{HUB, "advice", "postgres_fdw is there, for --on, --from and --to", "fdw IS NOT NULL",
	 AS_SUPERUSER, "'CREATE EXTENSION postgres_fdw;'"},
	{HUB, "advice", "the role may make foreign servers",
	 "has_foreign_data_wrapper_privilege(fdw, 'USAGE')", AS_SUPERUSER,
	 "format('GRANT USAGE ON FOREIGN DATA WRAPPER postgres_fdw TO %s;', me)"},
	{TARGET, "problem", "the role may create its table of done marks",
	 "EXISTS (SELECT FROM pg_namespace"
	 "        WHERE nspname !~ '^pg_|^information_schema$' AND has_schema_privilege(oid, 'CREATE'))"
	 " OR EXISTS (SELECT FROM pg_class WHERE relname = ('fanout_done_' || current_user)::name)",
	 AS_SUPERUSER, "format('CREATE SCHEMA AUTHORIZATION %s;', me)"},
	{SOURCE | TARGET, "advice", "there are connections to spare",
	 "connections - clients >= 16", IN_CONF, "'max_connections = ' || connections + 50"},
	{SOURCE, "advice", "recovery will not end a copy's snapshot",
	 "CASE WHEN pg_is_in_recovery() THEN current_setting('hot_standby_feedback')::bool END",
	 "in postgresql.conf, then reload", "'hot_standby_feedback = on'"},
};
/* clang-format on */

static int findings;
static bool has_problem;

static void
finding_print(const char *flag, const Check *check, const char *state,
			  const char *remedy)
{
	if (option("json"))
	{
		printf(
			"%s{\"server\": \"%s\", \"check\": \"%s\", \"state\": \"%s\", \"remedy\": %s}",
			findings++ > 0 ? ", " : "[", flag, check->wanted, state,
			remedy ? table_json_string(remedy) : "null");
		return;
	}
	printf("  %s%*s%s%s\n", text_color(stdout, table_state_color(state), state),
		   9 - (int) strlen(state), "",
		   strcmp(state, "ok") == 0 ? "" : "not so: ", check->wanted);
	if (remedy)
		printf("%11s%s:\n%15s%s\n", "", check->where, "", text_safe(remedy));
}

static void
examine(PGconn *conn, const char *flag, Subject subject)
{
	if (!conn)
		return;
	if (!option("json"))
		puts(text_safe(subject == HUB && !hub_url()
						   ? psprintf("The embedded server in %s", state_path())
						   : psprintf("Database %s at %s (--%s)", PQdb(conn),
									  PQhost(conn), flag)));

	for (const Check *check = checks; check < checks + lengthof(checks);
		 check++)
	{
		PGresult *result;
		bool holds;

		if (!(check->subjects & subject))
			continue;
		result = query_run(
			conn,
			psprintf("SELECT %s AS holds, %s AS remedy FROM (%s) facts",
					 check->holds, check->remedy, facts),
			NO_PARAMS);
		if (!query_field(result, 0, "holds"))
			continue;
		holds = *query_field(result, 0, "holds") == 't';
		finding_print(flag, check, holds ? "ok" : check->severity,
					  holds ? nullptr : query_field(result, 0, "remedy"));
		has_problem |= !holds && strcmp(check->severity, "problem") == 0;
	}
}

static PGconn *
patient(const char *flag)
{
	return option(flag) ? url_connect(option(flag), psprintf("--%s", flag))
						: nullptr;
}

ExitCode
command_doctor(char **arguments)
{
	PGconn *on = patient("on");
	PGconn *from = patient("from");
	PGconn *to = patient("to");

	examine(hub_connect(), "db", HUB);
	examine(on, "on", TARGET);
	examine(from, "from", SOURCE);
	examine(to, "to", TARGET);
	if (option("json"))
		puts("]");
	PQfinish(on);
	PQfinish(from);
	PQfinish(to);
	return has_problem ? EXIT_SETUP : EXIT_OK;
}
