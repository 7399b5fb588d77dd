/*
 * server.h
 *		How to reach a foreign server, and whether the current role may.
 */
#ifndef FANOUT_REMOTE_SERVER_H
#define FANOUT_REMOTE_SERVER_H

#include "compat.h"

/* For PQconnectStartParams */
typedef struct Address
{
	const char **keywords;
	const char **values;
	int timeout; /* seconds */
	bool needs_password;
} Address;

extern void server_require(const char *name);
extern bool server_is_usable(const char *name);
extern char *server_user(const char *name, Oid role);
extern Address server_address(const char *name);
[[noreturn]] extern void server_demand_password(const char *name);

#endif
