/*
 * remote.h
 *		Talking to another PostgreSQL server.
 *
 * Every wait can be interrupted, and the server's errors are raised here with
 * their SQLSTATE.  Rows are Lists of arrays of strings, with NULL for NULL.
 */
#ifndef FANOUT_REMOTE_H
#define FANOUT_REMOTE_H

#include "nodes/pg_list.h"

typedef struct Remote Remote;

typedef struct Parameters
{
	int count;
	const Oid *types; /* 0: for the server to work out */
	const char *const *values;
} Parameters;

/* connection.c */
extern Remote *remote_connect(const char *server, int line);
extern int remote_version(const Remote *remote);
extern void remote_close(Remote *remote);

/* settings.c */
#define REMOTE_DEFAULT "\001" /* as a value: the server's own */
extern bool remote_has_unsafe_tables(const Remote *remote);
extern char *remote_settings(const Remote *remote, const List *settings,
							 bool local);

/* query.c */
extern List *remote_receive(Remote *remote);
extern List *remote_query(Remote *remote, const char *sql);
extern int64 remote_count(const Remote *remote);
extern int remote_read(Remote *remote, char **data);
extern void remote_write(Remote *remote, const char *data, int length);
extern void remote_write_end(Remote *remote);

/* pipeline.c */
extern void remote_pipe(Remote *remote, const char *sql,
						const Parameters *parameters);
extern void remote_pipe_check(Remote *remote, const char *sql,
							  const Parameters *parameters);
extern void remote_pipe_send(Remote *remote, bool last);
extern int64 remote_pipe_take(Remote *remote, int tolerated, bool *all_true);
extern void remote_pipe_end(Remote *remote);

#endif
