/*
 * link.c
 *		The foreign servers that stand for URLs.
 *
 * A link is a postgres_fdw server and user mapping in the hub.  Its name follows
 * from its address, so that the same command line makes the same job, which the
 * hub then knows for a repeat.  Its comment lists the jobs that use it.
 *
 * The password stays while one of them is unfinished or is being tidied, even
 * after it was dropped, and the rest while one could be resumed.  The embedded
 * server has the password in a file.  Any other can only have it in the mapping.
 *
 * Whoever changes a link holds an advisory lock on its name until commit.
 */
#include "postgres_fe.h"

#include "hub.h"
#include "link.h"
#include "options.h"
#include "process.h"
#include "query.h"
#include "state.h"
#include "text.h"
#include "url.h"

#define COMMENT "Made by the fanout command for the jobs "
#define LOCK_KEY "hashtextextended($1, 0)"

/* The current role's links: name, jobs, options and the mapping's options. */
#define LINKS                                                                    \
	"(SELECT s.srvname::text AS name, s.srvoptions AS options,"                  \
	"        m.umoptions AS mapping,"                                            \
	"        substring(obj_description(s.oid, 'pg_foreign_server')"              \
	"                  FROM '^" COMMENT "({[0-9,]*})$')::bigint[] AS jobs"       \
	" FROM pg_foreign_server s"                                                  \
	" LEFT JOIN pg_user_mappings m ON (m.srvid, m.umuser) = (s.oid, s.srvowner)" \
	" WHERE starts_with(s.srvname, '" LINK_PREFIX "')"                           \
	"   AND pg_get_userbyid(s.srvowner) = current_user) link"

/* What links_make has made in this transaction. */
static char *made[2];

static bool
is_carried_over(const PQconninfoOption *option)
{
	static const char *const left_out[] = {"host",
										   "user",
										   "service",
										   "passfile",
										   "client_encoding",
										   "connect_timeout",
										   "application_name",
										   "fallback_application_name"};

	for (size_t i = 0; i < lengthof(left_out); i++)
		if (strcmp(option->keyword, left_out[i]) == 0)
			return false;

	/* The hub's libpq may be older, and not know an option that we have not used. */
	return option->val && *option->val && !url_option_is_secret(option) &&
		   !strchr(option->dispchar, 'D') &&
		   !(option->compiled && strcmp(option->val, option->compiled) == 0);
}

static bool
names_a_file(const PQconninfoOption *option)
{
	static const char *const files[] = {"sslcert", "sslkey", "sslrootcert",
										"sslcrl", "sslcrldir"};

	for (size_t i = 0; i < lengthof(files); i++)
		if (strcmp(option->keyword, files[i]) == 0)
			return strcmp(option->val, "system") != 0;
	return false;
}

/* Options for CREATE SERVER, with what libpq took from the environment. */
static char *
link_address(PGconn *conn)
{
	PQconninfoOption *all = PQconninfo(conn);
	const char *host = PQhost(conn);
	PQExpBufferData sql;

	initPQExpBuffer(&sql);
	for (const PQconninfoOption *option = all; option->keyword; option++)
		if (strcmp(option->keyword, "host") == 0 && option->val && *option->val)
			host = option->val;
		else if (is_carried_over(option))
			appendPQExpBuffer(&sql, "%s %s, ", option->keyword,
							  query_literal(hub(), names_a_file(option)
													   ? make_absolute_path(
															 option->val)
													   : option->val));
	appendPQExpBuffer(&sql, "host %s", query_literal(hub(), host));
	PQconninfoFree(all);
	return sql.data;
}

/* It needs no quotes, in SQL or as a file's name. */
char *
link_name(PGconn *conn)
{
	return query_value(
		hub(),
		"SELECT '" LINK_PREFIX "'"
		" || left(regexp_replace(lower($1 COLLATE \"C\"), '[^a-z0-9]', '', 'g'), 20)"
		" || '_' || left(encode(sha256(convert_to("
		"        ARRAY[current_user::text, $2, $3]::text, 'UTF8')), 'hex'), 16)",
		PARAMS(PQdb(conn), PQuser(conn), link_address(conn)));
}

/*
 * A statement's text and parameters may be logged, and so may the context of an
 * error.  The data of a COPY is not.
 */
static void
mapping_add_password(const char *name, const char *password)
{
	query_script(hub(),
				 "CREATE TEMP TABLE fanout_secret (name text, value text);"
				 "COPY pg_temp.fanout_secret FROM STDIN");
	query_copy_row(hub(), PARAMS(name, password));
	query_copy_end(hub());
	query_script(
		hub(),
		"DO $$BEGIN"
		"  EXECUTE (SELECT format('ALTER USER MAPPING FOR CURRENT_USER SERVER %I"
		"                          OPTIONS (password %L)', name, value)"
		"           FROM pg_temp.fanout_secret);"
		" EXCEPTION WHEN OTHERS OR query_canceled THEN"
		"  RAISE 'could not store the password' USING ERRCODE = SQLSTATE;"
		" END$$;"
		"DROP TABLE pg_temp.fanout_secret");
}

static void
link_authorize(const char *name, PGconn *conn)
{
	query_script(
		hub(),
		psprintf(
			"DROP USER MAPPING IF EXISTS FOR CURRENT_USER SERVER %s;"
			"CREATE USER MAPPING FOR CURRENT_USER SERVER %s OPTIONS (user %s)",
			name, name, query_literal(hub(), PQuser(conn))));
	if (!PQconnectionUsedPassword(conn))
		return;

	/* A password file has no way to write a line break. */
	if (hub_url() || strpbrk(PQpass(conn), "\r\n"))
		mapping_add_password(name, PQpass(conn));
	else
		state_save_password(name, PQpass(conn));
}

static void
link_lock(const char *name)
{
	PQclear(query_run(hub(), "SELECT pg_advisory_xact_lock(" LOCK_KEY ")",
					  PARAMS(name)));
}

static void
link_make(const char *name, PGconn *conn)
{
	if (!query_is_true(
			hub(),
			"SELECT true FROM pg_foreign_data_wrapper WHERE fdwname = 'postgres_fdw'",
			NO_PARAMS))
		fail(
			EXIT_SETUP,
			"database \"%s\" cannot reach others without CREATE EXTENSION postgres_fdw",
			PQdb(hub()));
	link_lock(name);
	query_script(
		hub(),
		psprintf(
			"CREATE SERVER IF NOT EXISTS %s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (%s%s)",
			name, link_address(conn),
			hub_url() ? ""
					  : psprintf(", passfile '%s/%s'", SERVER_PATH, name)));
	link_authorize(name, conn);
}

/* In the transaction that makes a job.  Either connection may be NULL. */
void
links_make(PGconn *one, PGconn *other)
{
	PGconn *conns[] = {one, other};
	int first;

	for (int i = 0; i < 2; i++)
		made[i] = conns[i] ? link_name(conns[i]) : nullptr;

	/* Locks are taken in the order of the names. */
	first = made[0] && made[1] && strcmp(made[0], made[1]) > 0;
	for (int i = 0; i < 2; i++)
		if (made[i ^ first])
			link_make(made[i ^ first], conns[i ^ first]);
}

/*
 * Whether a dropped job has yet to tidy up through a link.  NULL stands for any
 * link, or any job.
 */
bool
links_serve_dropped(PGconn *conn, const char *name, const char *job)
{
	return query_finds(
		conn,
		"SELECT FROM " LINKS " JOIN fanout.tidying ON job = ANY (jobs)"
		" WHERE dropped AND name = coalesce($1, name) AND job = coalesce($2, job)",
		PARAMS(name, job));
}

/* "jobs" is an SQL expression, in which $2 is the job. */
static void
link_set_jobs(const char *name, const char *jobs, const char *job)
{
	query_script(
		hub(),
		query_value(
			hub(),
			psprintf(
				"SELECT format('COMMENT ON SERVER %%I IS %%L', name, '" COMMENT
				"' || %s::text) FROM %s WHERE name = $1",
				jobs, LINKS),
			PARAMS(name, job)));
}

/* Notes that the job uses the links that were made for it. */
void
links_assign(const char *job)
{
	for (size_t i = 0; i < lengthof(made); i++)
		if (made[i])
			link_set_jobs(
				made[i],
				links_serve_dropped(hub(), made[i], nullptr)
					? "array_append(array_remove(jobs, $2), $2)"
					: "ARRAY(SELECT id FROM fanout.jobs"
					  "      WHERE id = ANY (jobs) AND (state <> 'succeeded' OR tidying)"
					  "      UNION SELECT $2::bigint)",
				job);
}

/* The job's links by name, each with a URL that has no password. */
static PGresult *
links_of(const char *job)
{
	return query_run(
		hub(),
		"SELECT name, (SELECT string_agg(format('%s=''%s''', option_name,"
		"                  regexp_replace(option_value, $$['\\\\]$$, $$\\\\\\&$$, 'g')), ' ')"
		"              FROM pg_options_to_table(options || mapping)"
		"              WHERE option_name NOT IN ('passfile', 'password')) AS url"
		" FROM " LINKS " WHERE $1 = ANY (jobs) ORDER BY name COLLATE \"C\"",
		PARAMS(job));
}

bool
links_exist(const char *job)
{
	return PQntuples(links_of(job)) > 0;
}

/* In a transaction: the job's links need no longer stay for its sake. */
void
links_release(const char *job)
{
	PGresult *links = links_of(job);

	for (int row = 0; row < PQntuples(links); row++)
	{
		link_lock(PQgetvalue(links, row, 0));
		link_set_jobs(PQgetvalue(links, row, 0), "array_remove(jobs, $2)", job);
	}
	PQclear(links);
}

/* Our connections for the URLs on the command line, by their links' rows. */
static PGconn **
links_given(const PGresult *links, const char *job)
{
	PGconn **given = pg_malloc0((PQntuples(links) + 1) * sizeof(PGconn *));
	static const char *const flags[] = {"--on", "--from", "--to"};

	for (size_t i = 0; i < lengthof(flags); i++)
	{
		const char *url = option(flags[i] + strlen("--"));
		PGconn *conn = url ? url_connect(url, flags[i]) : nullptr;
		const char *name = conn ? link_name(conn) : nullptr;
		int row = 0;

		if (!name)
			continue;
		while (row < PQntuples(links) &&
			   strcmp(name, PQgetvalue(links, row, 0)) != 0)
			row++;
		if (row == PQntuples(links))
			fail(EXIT_USAGE, "%s is not a URL that job %s was given", flags[i],
				 job);
		given[row] = conn;
	}
	return given;
}

/*
 * In the transaction that restarts or drops a job: finds the passwords again,
 * if it has ended or they are given.  Complains and returns false if it cannot.
 */
bool
links_renew(const char *job, bool has_ended)
{
	PGresult *links = links_of(job);
	PGconn **given = links_given(links, job);
	int row;

	for (row = 0; row < PQntuples(links); row++)
	{
		const char *name = PQgetvalue(links, row, 0);
		PGconn *conn = given[row];

		if (!conn && has_ended &&
			!(conn = url_try(PQgetvalue(links, row, 1), psprintf("job %s", job),
							 "the job's URL, with --on, --from or --to")))
			break;
		link_lock(name);
		if (conn)
			link_authorize(name, conn);
		PQfinish(conn);
	}
	free(given);
	return row == PQntuples(links);
}

/* In a transaction that holds its lock.  The link may be only a password file. */
static void
link_sweep(PGconn *conn, const char *name, bool embedded)
{
	PGresult *verdict = query_try(
		conn,
		"SELECT CASE WHEN NOT EXISTS (SELECT FROM fanout.jobs"
		"                             WHERE id = ANY (jobs) AND state <> 'succeeded')"
		"            THEN format('DROP USER MAPPING IF EXISTS FOR CURRENT_USER SERVER %I;"
		"                         DROP SERVER %1$I', name)"
		"            WHEN EXISTS (SELECT FROM unnest(mapping) o WHERE o LIKE 'password=%')"
		"            THEN format('ALTER USER MAPPING FOR CURRENT_USER SERVER %I"
		"                         OPTIONS (DROP password)', name) END,"
		"       EXISTS (SELECT FROM fanout.jobs WHERE id = ANY (jobs) AND"
		"               (state IN ('pending', 'running', 'paused') OR tidying OR workers > 0))"
		" FROM " LINKS " WHERE name = $1",
		PARAMS(name));
	bool exists = PQntuples(verdict) > 0;

	if (verdict && !(exists && *PQgetvalue(verdict, 0, 1) == 't') &&
		!links_serve_dropped(conn, name, nullptr))
	{
		if (embedded)
			state_forget_password(name);
		if (exists && !PQgetisnull(verdict, 0, 0))
			PQclear(PQexec(conn, PQgetvalue(verdict, 0, 0)));
	}
	PQclear(verdict);
}

/*
 * Removes what no job needs any more.  It passes over errors, such as a standby's,
 * since the next command will try again.
 */
void
links_sweep(PGconn *conn, bool embedded)
{
	PQExpBufferData files;
	PGresult *names;

	initPQExpBuffer(&files);
	if (embedded)
		state_list_passwords(&files);
	names = query_try(conn,
					  "SELECT name FROM " LINKS " WHERE jobs IS NOT NULL"
					  " UNION SELECT unnest(string_to_array(ltrim($1), ' '))",
					  PARAMS(files.data));
	for (int row = 0; row < PQntuples(names); row++)
	{
		const char *name = PQgetvalue(names, row, 0);

		PQclear(PQexec(conn, "BEGIN ISOLATION LEVEL READ COMMITTED"));
		if (query_finds(conn,
						"SELECT WHERE pg_try_advisory_xact_lock(" LOCK_KEY ")",
						PARAMS(name)))
			link_sweep(conn, name, embedded);
		PQclear(PQexec(conn, "COMMIT"));
	}
	PQclear(names);
	termPQExpBuffer(&files);
}
