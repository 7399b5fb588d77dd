/*
 * embedded.c
 *		The private server that keeps jobs when there is no --db.
 *
 * A command joins it, which starts it if need be, and leaves it, which stops it
 * if it has no other client and no work.  Both happen behind the gate, so
 * nobody stops the server between another's finding it and connecting.
 *
 * A job may outlast every command.  So the server's parent is a "minder", this
 * program again, which does once a second what a leaving command would.
 */
#include "postgres_fe.h"

#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "embedded.h"
#include "link.h"
#include "process.h"
#include "query.h"
#include "state.h"
#include "text.h"
#include "url.h"

constexpr int POLL_MICROSECONDS = 2000;
constexpr int START_SECONDS = 300; /* recovery may take long */
constexpr int STOP_SECONDS = 10;

/* Whatever the environment says, here is all that decides where and how. */
char *
embedded_url(const char *directory)
{
	return psprintf("host=%s port=5432 user=postgres dbname=postgres",
					directory);
}

/* Removes libpq's variables, which are meant for the user's own servers. */
void
embedded_clear_environment(void)
{
	PQconninfoOption *defaults;

	unsetenv("PGSERVICE");
	defaults = PQconndefaults();
	for (PQconninfoOption *entry = defaults; entry && entry->keyword; entry++)
		if (entry->envvar)
			unsetenv(entry->envvar);
	PQconninfoFree(defaults);
}

/* NULL while the server is starting or stopping. */
static PGconn *
server_connect(void)
{
	static char *url;
	char **saved = environ;
	char *nothing[] = {nullptr};
	PGconn *conn;

	if (!url)
		url =
			psprintf("%s passfile=/nonexistent", embedded_url(state_file("")));
	environ = nothing;
	conn = url_attempt(url, nullptr);
	environ = saved;
	if (PQstatus(conn) == CONNECTION_OK)
		return conn;
	PQfinish(conn);
	return nullptr;
}

/* The data directory appears whole, or not at all. */
static void
server_create(int claim, int log)
{
	char *argv[] = {program_path("initdb"),
					psprintf("--pgdata=%s/data.new", SERVER_PATH),
					"--username=postgres",
					"--auth=trust",
					"--encoding=UTF8",
					"--locale=C",
					"--no-instructions",
					nullptr};
	char *remove[] = {"/bin/rm", "-rf", psprintf("%s/data.new", SERVER_PATH),
					  nullptr};
	char *draft = state_file("data.new");

	/* Root must not follow what the server's account may have put there. */
	if (process_wait(process_start(remove, claim, log, true)) != 0 ||
		process_wait(process_start(argv, claim, log, true)) != 0)
		fail(EXIT_SYSTEM, "could not create the embedded server: %s",
			 state_last_error());
	if (rename(draft, state_file("data")) != 0)
		fail(EXIT_SYSTEM, "could not rename \"%s/server/data.new\": %m",
			 state_path());
}

static void
server_start(int claim)
{
	char *argv[] = {program_self(), MINDER_OPTION, nullptr};
	int log = state_open_log();

	if (state_is_gone())
		server_create(claim, log);

	/* After a reboot, the pid in these may be somebody else's. */
	unlink(state_file("data/postmaster.pid"));
	unlink(state_file(".s.PGSQL.5432.lock"));

	process_start(argv, claim, log, false);
	close(log);
	close(claim);
}

static void
server_install(PGconn *conn)
{
	if (!query_is_true(
			conn,
			"SELECT extversion = $1 FROM pg_extension WHERE extname = 'pg_fanout'",
			PARAMS(FANOUT_VERSION)))
		query_script(conn, "CREATE EXTENSION IF NOT EXISTS postgres_fdw;"
						   "CREATE EXTENSION IF NOT EXISTS pg_fanout;"
						   "ALTER EXTENSION pg_fanout UPDATE");
}

PGconn *
embedded_join(void)
{
	bool started = false;
	double deadline;
	PGconn *conn;

	state_open();
	state_lock_gate(true);
	deadline = clock_seconds() + START_SECONDS;
	for (long pause = POLL_MICROSECONDS; !(conn = server_connect());
		 pause = Min(pause + pause / 8, 500000))
	{
		int claim = state_claim_server();

		if ((claim >= 0 && started) || clock_seconds() > deadline)
			fail(EXIT_SYSTEM, "could not start the embedded server: %s",
				 state_last_error());
		if (claim >= 0)
		{
			server_start(claim);
			started = true;
		}

		/* If it has no connection to spare, others must be able to leave. */
		if (!started)
			state_unlock_gate();
		pg_usleep(pause);
		state_lock_gate(true);
	}
	server_install(conn);
	state_unlock_gate();
	return conn;
}

/*
 * Behind the gate.  A backend outlives its connection by a moment, so one that
 * is about to go says so by its name.  The extension is missing if the first
 * command did not get as far as creating it.
 */
static bool
server_is_idle(PGconn *conn)
{
	PQclear(PQexec(conn, "SET application_name = 'fanout leaving'"));
	if (!query_finds(conn,
					 "SELECT WHERE NOT EXISTS (SELECT FROM pg_stat_activity"
					 "  WHERE backend_type = 'client backend'"
					 "    AND application_name <> 'fanout leaving')",
					 NO_PARAMS))
		return false;
	if (query_finds(conn, "SELECT WHERE to_regclass('fanout.jobs') IS NULL",
					NO_PARAMS))
		return true;
	return query_finds(
			   conn,
			   "SELECT WHERE NOT EXISTS (SELECT FROM fanout.workers WHERE task IS NOT NULL)"
			   "   AND NOT EXISTS (SELECT FROM fanout.jobs"
			   "                   WHERE state IN ('pending', 'running') OR tidying)",
			   NO_PARAMS) &&
		   !links_serve_dropped(conn, nullptr, nullptr);
}

/* Closes the connection, and returns whether the server should stop. */
static bool
server_part(PGconn *conn)
{
	bool idle = server_is_idle(conn);

	/* In this order, a job that has just ended leaves no password. */
	links_sweep(conn, true);
	PQfinish(conn);
	return idle;
}

/* The kernel's word, or zero.  A pid file could name any process. */
static pid_t
server_pid(PGconn *conn)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(PQsocket(conn), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
		return 0;
	return peer.pid;
}

static void
server_stop(pid_t postmaster)
{
	double deadline = clock_seconds() + STOP_SECONDS;

	if (postmaster > 1 && kill(postmaster, SIGINT) == 0)
		while (state_claim_server() < 0 && clock_seconds() < deadline)
			pg_usleep(POLL_MICROSECONDS);
}

/* The last thing that a command does. */
void
embedded_leave(PGconn *conn)
{
	pid_t postmaster = server_pid(conn);

	state_lock_gate(true);
	if (server_part(conn))
		server_stop(postmaster);
}

/* The minder's life, which ends with the server's. */
void
embedded_mind(void)
{
	char *argv[] = {program_path("postgres"),
					psprintf("-D%s/data", SERVER_PATH),
					psprintf("--unix_socket_directories=%s", SERVER_PATH),
					"--listen_addresses=",
					"--port=5432",
					"--cluster_name=fanout",
					"--shared_preload_libraries=pg_fanout",
					"--max_worker_processes=80",
					nullptr};
	const struct timespec second = {.tv_sec = 1};
	sigset_t child;
	pid_t postmaster;

	state_inherit();
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &child, nullptr);
	postmaster = process_start(argv, SERVER_FD, STDERR_FILENO, true);

	while (sigtimedwait(&child, nullptr, &second) < 0 ||
		   waitpid(postmaster, nullptr, WNOHANG) == 0)
		if (state_is_gone())
			kill(postmaster, SIGQUIT);
		else if (state_lock_gate(false))
		{
			PGconn *conn = server_connect();

			if (conn && server_part(conn))
			{
				kill(postmaster, SIGINT);
				process_wait(postmaster);
				return;
			}
			state_unlock_gate();
		}
}
