/*
 * call.h
 *		A call of one of the extension's functions, made from the options.
 */
#ifndef FANOUT_CLI_CALL_H
#define FANOUT_CLI_CALL_H

#include "libpq-fe.h"
#include "pqexpbuffer.h"

#include "fail.h"

constexpr int MAX_CALL_ARGUMENTS = 16;

typedef struct Call
{
	PQExpBufferData sql;
	int count;
	const char *values[MAX_CALL_ARGUMENTS];
} Call;

extern void call_begin_transaction(void);
extern PGconn *call_connect(const char *url_option, const char *server_option);
extern void call_adopt_settings(PGconn *conn);

extern Call *call_new(const char *function);
extern void call_add(Call *call, const char *parameter, const char *value);
extern void call_add_link(Call *call, const char *parameter, PGconn *conn);
extern PGresult *call_try(Call *call);
extern PGresult *call_run(Call *call);

extern void call_configure(const char *job);
extern char *call_submit(Call *call);
extern ExitCode call_follow(const char *job);
extern ExitCode call_commit(const char *job);

#endif
