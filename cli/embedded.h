/*
 * embedded.h
 *		The private server that keeps jobs when there is no --db.
 */
#ifndef FANOUT_CLI_EMBEDDED_H
#define FANOUT_CLI_EMBEDDED_H

#include "libpq-fe.h"

#define MINDER_OPTION "--mind-embedded-server"

extern PGconn *embedded_join(void);
extern void embedded_leave(PGconn *conn);
extern void embedded_mind(void);
extern char *embedded_url(const char *directory);
extern void embedded_clear_environment(void);

#endif
