/*
 * query.h
 *		Running SQL.  An error ends the command with one line.
 */
#ifndef FANOUT_CLI_QUERY_H
#define FANOUT_CLI_QUERY_H

#include "libpq-fe.h"

#include "fail.h"

/* A count and an array of parameters, each a string or NULL. */
#define PARAMS(...)                                                            \
	lengthof(((const char *[]) {__VA_ARGS__})), ((const char *[]) {__VA_ARGS__})
#define NO_PARAMS 0, nullptr

/* Runs one statement.  Results are text in UTF-8, and the caller clears them. */
extern PGresult *query_run(PGconn *conn, const char *sql, int count,
						   const char *const *values);

/* The same, but an error gives NULL. */
extern PGresult *query_try(PGconn *conn, const char *sql, int count,
						   const char *const *values);

/* The first value of the first row, or NULL. */
extern char *query_value(PGconn *conn, const char *sql, int count,
						 const char *const *values);
extern bool query_is_true(PGconn *conn, const char *sql, int count,
						  const char *const *values);

/* Runs any number of statements that have no parameters. */
extern bool query_finds(PGconn *conn, const char *sql, int count,
						const char *const *values);
extern void query_script(PGconn *conn, const char *sql);

/* A hint for any later error that says that a table does not exist. */
extern void query_hint_missing_table(const char *hint);

/* Fails unless the result is a success, and returns it. */
extern PGresult *query_check(PGconn *conn, PGresult *result);

/* Rows for a COPY FROM STDIN that query_script has begun. */
extern void query_copy_row(PGconn *conn, int count, const char *const *values);
extern void query_copy_end(PGconn *conn);

/* A value by its column's name, or NULL. */
extern const char *query_field(const PGresult *result, int row,
							   const char *column);

extern char *query_identifier(PGconn *conn, const char *name);
extern char *query_literal(PGconn *conn, const char *value);

#endif
