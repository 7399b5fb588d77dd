/*
 * url.h
 *		Connecting to what the user has named.
 */
#ifndef FANOUT_CLI_URL_H
#define FANOUT_CLI_URL_H

#include "libpq-fe.h"

extern PGconn *url_connect(const char *url, const char *flag);
extern PGconn *url_try(const char *url, const char *flag, const char *place);
extern PGconn *url_attempt(const char *url, const char *password);
extern char *url_without_secrets(const char *url);
extern bool url_option_is_secret(const PQconninfoOption *option);

#endif
