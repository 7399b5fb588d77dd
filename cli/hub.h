/*
 * hub.h
 *		The database that has the extension and keeps the jobs.
 */
#ifndef FANOUT_CLI_HUB_H
#define FANOUT_CLI_HUB_H

#include "libpq-fe.h"

extern const char *hub_url(void);
extern PGconn *hub_connect(void);
extern PGconn *hub(void);
extern void hub_reconnect(void);
extern char *hub_command(const char *verb, const char *job);

#endif
