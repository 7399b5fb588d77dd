/*
 * link.h
 *		The foreign servers that stand for URLs.
 */
#ifndef FANOUT_CLI_LINK_H
#define FANOUT_CLI_LINK_H

#include "libpq-fe.h"

#define LINK_PREFIX "fanout_"

/* Of a link, "conn" is our own connection to the same database. */
extern char *link_name(PGconn *conn);
extern void links_make(PGconn *one, PGconn *other);
extern void links_assign(const char *job);
extern bool links_renew(const char *job, bool has_ended);
extern bool links_exist(const char *job);
extern void links_release(const char *job);
extern bool links_serve_dropped(PGconn *conn, const char *name,
								const char *job);
extern void links_sweep(PGconn *conn, bool embedded);

#endif
