/*
 * connection.h
 *		A connection's insides.  Private to src/remote.
 */
#ifndef FANOUT_REMOTE_CONNECTION_H
#define FANOUT_REMOTE_CONNECTION_H

#include "datatype/timestamp.h"
#include "libpq-fe.h"

#include "compat.h"
#include "remote/remote.h"

/* What libpq has allocated is kept here, so that an error cannot leak it. */
struct Remote
{
	NameData server;
	Oid role;
	int line;
	PGconn *conn; /* NULL: closed */
	PGresult *result;
	char *row; /* of a COPY */

	bool busy;	/* in the middle of an exchange */
	bool stale; /* its server or user mapping may have changed */
	bool opening;
	bool synced;  /* the end of a pipeline has been sent */
	int64 count;  /* rows, by the command tags since the last send */
	int64 unsent; /* bytes of a COPY */

	/* What we have learnt of the server */
	bool watches_client;
	bool commits_loosely;
	bool has_unsafe_tables;
	char *marks;

	/* Names, each after + if we may set it and - if not, and before a space */
	char *settings;
};

extern bool connection_wait(Remote *remote, int events, TimestampTz deadline);
[[noreturn]] extern void connection_lost(Remote *remote);
extern char *connection_text(const char *text);

extern void output_flush(Remote *remote);
extern bool result_next(Remote *remote);
[[noreturn]] extern void result_raise(Remote *remote);
extern void exchange_abandon(Remote *remote);
extern void pipe_drain(Remote *remote, bool raising);
extern void settings_survey(Remote *remote);

#endif
