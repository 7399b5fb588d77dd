/*
 * hub.c
 *		The database that has the extension and keeps the jobs.
 */
#include "postgres_fe.h"

#include "pqexpbuffer.h"

#include "embedded.h"
#include "hub.h"
#include "link.h"
#include "options.h"
#include "query.h"
#include "text.h"
#include "url.h"

constexpr int RECONNECT_SECONDS = 60;

static PGconn *conn;
static bool has_extension;

/* NULL for the embedded server. */
const char *
hub_url(void)
{
	const char *url = option("db") ? option("db") : getenv("FANOUT_DB");

	return url && *url ? url : nullptr;
}

static void
hub_leave(void)
{
	PGTransactionStatusType status = PQtransactionStatus(conn);

	/* A COPY that is under way ends with an error. */
	if (status != PQTRANS_IDLE && status != PQTRANS_UNKNOWN)
		PQclear(PQexec(conn, "ROLLBACK"));
	if (!hub_url())
	{
		embedded_leave(conn);
		return;
	}
	if (has_extension)
		links_sweep(conn, false);
	PQfinish(conn);
}

/* The connection, whether or not the database is set up. */
PGconn *
hub_connect(void)
{
	if (!conn)
	{
		conn = hub_url()
				   ? url_connect(hub_url(), option("db") ? "--db" : "FANOUT_DB")
				   : embedded_join();
		before_quit(hub_leave);
	}
	return conn;
}

PGconn *
hub(void)
{
	hub_connect();
	if (!has_extension && hub_url() &&
		!query_is_true(
			conn,
			"SELECT true FROM pg_catalog.pg_extension WHERE extname = 'pg_fanout'",
			NO_PARAMS))
		fail(
			EXIT_SETUP,
			"database \"%s\" lacks the extension pg_fanout; name it with --on, which needs none, or run: %s",
			PQdb(conn), hub_command("doctor", nullptr));
	has_extension = true;
	return conn;
}

/* A job outlasts a restart of its server, and so should the one who waits. */
void
hub_reconnect(void)
{
	double deadline = clock_seconds() + RECONNECT_SECONDS;

	if (!hub_url())
	{
		PGconn *lost = conn;

		conn = embedded_join();
		PQfinish(lost);
	}
	while (PQstatus(conn) != CONNECTION_OK)
	{
		if (clock_seconds() > deadline)
			fail(EXIT_CONNECTION, "%s", PQerrorMessage(conn));
		pg_usleep(100000);
		PQreset(conn);
	}
}

/* A line for the user's shell that reaches this hub, and has no password. */
char *
hub_command(const char *verb, const char *job)
{
	PQExpBuffer line = createPQExpBuffer();

	appendPQExpBuffer(line, "fanout %s%s%s", verb, job ? " " : "",
					  job ? job : "");
	if (!option("db"))
		return line->data;
	appendPQExpBufferStr(line, " --db '");
	for (const char *c = url_without_secrets(option("db")); *c; c++)
		if (*c == '\'')
			appendPQExpBufferStr(line, "'\\''");
		else
			appendPQExpBufferChar(line, *c);
	appendPQExpBufferChar(line, '\'');
	return line->data;
}
