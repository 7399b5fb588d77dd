/*
 * connection.c
 *		Opening, keeping and closing connections.
 *
 * A worker keeps its connections from task to task; any other process closes
 * them when its transaction ends.  An exchange that is cut short is never
 * picked up again: the connection is closed, which takes no time however silent
 * the peer is, and the peer has been told to watch for that.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "errcodes.h"
#include "remote/connection.h"
#include "remote/server.h"

static List *remotes; /* in TopMemoryContext */

void
remote_close(Remote *remote)
{
	if (!remote->conn)
		return;
	PQclear(remote->result);
	PQfreemem(remote->row);
	PQfinish(remote->conn);
	ReleaseExternalFD();
	if (remote->settings)
		pfree(remote->settings);
	if (remote->marks)
		pfree(remote->marks);
	*remote = (Remote){.server = remote->server,
					   .role = remote->role,
					   .line = remote->line};
}

static bool
connection_is_idle(const Remote *remote)
{
	return !remote->busy && !remote->opening &&
		   PQtransactionStatus(remote->conn) == PQTRANS_IDLE;
}

static void
connections_on_xact(XactEvent event, void *arg)
{
	ListCell *cell;

	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT &&
		event != XACT_EVENT_PREPARE)
		return;
	foreach (cell, remotes)
		if (!AmBackgroundWorkerProcess() || !connection_is_idle(lfirst(cell)))
			remote_close(lfirst(cell));
}

static void
connections_on_subxact(SubXactEvent event, SubTransactionId id,
					   SubTransactionId parent, void *arg)
{
	ListCell *cell;

	foreach (cell, event == SUBXACT_EVENT_ABORT_SUB ? remotes : NIL)
		if (((Remote *) lfirst(cell))->busy ||
			((Remote *) lfirst(cell))->opening)
			remote_close(lfirst(cell));
}

static void
connections_on_exit(int code, Datum arg)
{
	ListCell *cell;

	foreach (cell, remotes)
		remote_close(lfirst(cell));
}

static void
connections_doubt(Datum arg, int cache, uint32 hash)
{
	ListCell *cell;

	foreach (cell, remotes)
		((Remote *) lfirst(cell))->stale = true;
}

static Remote *
connection_find(const char *server, int line)
{
	MemoryContext outer;
	Remote *remote;
	ListCell *cell;

	foreach (cell, remotes)
	{
		remote = lfirst(cell);
		if (remote->role == GetUserId() && remote->line == line &&
			strcmp(NameStr(remote->server), server) == 0)
			return remote;
	}

	if (remotes == NIL)
	{
		RegisterXactCallback(connections_on_xact, nullptr);
		RegisterSubXactCallback(connections_on_subxact, nullptr);
		on_proc_exit(connections_on_exit, 0);
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, connections_doubt, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, connections_doubt, 0);
	}
	outer = MemoryContextSwitchTo(TopMemoryContext);
	remote = palloc(sizeof(Remote));
	*remote = (Remote){.role = GetUserId(), .line = line};
	strlcpy(NameStr(remote->server), server, NAMEDATALEN);
	remotes = lappend(remotes, remote);
	MemoryContextSwitchTo(outer);
	return remote;
}

/* For the socket, or until the deadline if there is one.  Is it ready? */
bool
connection_wait(Remote *remote, int events, TimestampTz deadline)
{
	long timeout =
		deadline
			? TimestampDifferenceMilliseconds(GetCurrentTimestamp(), deadline)
			: -1;
	int happened;

	if (PQsocket(remote->conn) < 0)
		connection_lost(remote);
	happened =
		WaitLatchOrSocket(MyLatch,
						  events | WL_LATCH_SET | WL_EXIT_ON_PM_DEATH |
							  (deadline ? WL_TIMEOUT : 0),
						  PQsocket(remote->conn), timeout, PG_WAIT_EXTENSION);
	if (happened & WL_LATCH_SET)
		ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
	return (happened & events) != 0;
}

/* A copy of a peer's message, as far as it is valid in our encoding; or NULL. */
char *
connection_text(const char *text)
{
	if (!text)
		return nullptr;
	return pchomp(
		pnstrdup(text, pg_encoding_verifymbstr(GetDatabaseEncoding(), text,
											   (int) strlen(text))));
}

void
connection_lost(Remote *remote)
{
	remote->busy = true;
	ereport(ERROR,
			errcode(remote->opening
						? ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION
						: ERRCODE_CONNECTION_FAILURE),
			errmsg("lost the connection to server \"%s\"",
				   NameStr(remote->server)),
			errdetail_internal("%s",
							   connection_text(PQerrorMessage(remote->conn))));
}

/*
 * libpq gives the SQLSTATE of a refusal only in its verbose message, which goes
 * "FATAL:  28P01: reason".
 */
static void
connection_refused(const Remote *remote)
{
	char *message = connection_text(PQerrorMessage(remote->conn));
	const char *reason = message;
	int code = ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION;

	for (const char *at = message; (at = strstr(at, ":  ")) != nullptr; at += 3)
		if (strspn(at + 3, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 5 &&
			strncmp(at + 8, ": ", 2) == 0)
		{
			code = MAKE_SQLSTATE(at[3], at[4], at[5], at[6], at[7]);
			reason = at + 10;
		}
	if (ERRCODE_TO_CATEGORY(code) == ERRCODE_OPERATOR_INTERVENTION)
		code = ERRCODE_CANNOT_CONNECT_NOW;
	if (PQconnectionNeedsPassword(remote->conn))
		code = ERRCODE_INVALID_PASSWORD;
	ereport(ERROR, errcode(code),
			errmsg("could not connect to server \"%s\": %.*s",
				   NameStr(remote->server), (int) strcspn(reason, "\n"),
				   reason));
}

static void
connection_await(Remote *remote, int seconds)
{
	TimestampTz deadline =
		seconds > 0 ? GetCurrentTimestamp() + seconds * USECS_PER_SEC : 0;
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	while (status != PGRES_POLLING_OK)
	{
		if (PQstatus(remote->conn) == CONNECTION_BAD)
			connection_refused(remote);
		if (connection_wait(remote,
							status == PGRES_POLLING_READING
								? WL_SOCKET_READABLE
								: WL_SOCKET_WRITEABLE,
							deadline))
			status = PQconnectPoll(remote->conn);
		else if (deadline && GetCurrentTimestamp() >= deadline)
			ereport(
				ERROR,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("could not connect to server \"%s\": no answer in %d s",
					   NameStr(remote->server), seconds));
	}
}

static void
connection_on_notice(void *arg, const PGresult *notice)
{
	const char *severity =
		PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
	char *message =
		connection_text(PQresultErrorField(notice, PG_DIAG_MESSAGE_PRIMARY));

	/* An error must not jump out of libpq. */
	HOLD_INTERRUPTS();
	if (message && severity)
		ereport(strcmp(severity, "WARNING") == 0 ? WARNING : NOTICE,
				errmsg_internal("%s", message));
	RESUME_INTERRUPTS();
}

static void
connection_open(Remote *remote)
{
	Address address = server_address(NameStr(remote->server));

	ReserveExternalFD();
	remote->conn =
		PQconnectStartParams(address.keywords, address.values, false);
	if (!remote->conn)
	{
		ReleaseExternalFD();
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	}
	remote->busy = remote->opening = true;
	PQsetErrorVerbosity(remote->conn, PQERRORS_VERBOSE);
	PQsetNoticeReceiver(remote->conn, connection_on_notice, nullptr);
	connection_await(remote, address.timeout);
	if (address.needs_password && !PQconnectionUsedPassword(remote->conn))
		server_demand_password(NameStr(remote->server));

	PQsetErrorVerbosity(remote->conn, PQERRORS_TERSE);
	PQsetnonblocking(remote->conn, true);
	settings_survey(remote);
	remote->opening = false;
}

/* It must find the end of a string where our scanner did.  A pooler tracks this setting. */
static void
connection_match_scanner(Remote *remote)
{
	const char *ours = standard_conforming_strings ? "on" : "off";
	const char *theirs =
		PQparameterStatus(remote->conn, "standard_conforming_strings");

	if (!theirs || strcmp(theirs, ours) != 0)
		remote_query(remote,
					 psprintf("SET standard_conforming_strings = %s", ours));
}

/*
 * The current role's connection to a postgres_fdw server.  One process may have
 * several, which it tells apart by "line".
 */
Remote *
remote_connect(const char *server, int line)
{
	Remote *remote;

	server_require(server);
	remote = connection_find(server, line);

	/* A server that has gone says goodbye first, so it takes two reads. */
	if (remote->conn && connection_is_idle(remote) &&
		(remote->stale || !PQconsumeInput(remote->conn) ||
		 !PQconsumeInput(remote->conn)))
		remote_close(remote);
	if (!remote->conn)
		connection_open(remote);
	if (connection_is_idle(remote))
		connection_match_scanner(remote);
	return remote;
}

/* As PG_VERSION_NUM */
int
remote_version(const Remote *remote)
{
	return PQserverVersion(remote->conn);
}
