/*
 * table.h
 *		Printing a query's result.
 */
#ifndef FANOUT_CLI_TABLE_H
#define FANOUT_CLI_TABLE_H

#include "libpq-fe.h"

extern void table_print(const PGresult *result, const char *title);
extern void table_print_fields(const PGresult *result);
extern void table_print_lines(const PGresult *result);
extern char *table_json_string(const char *text);
extern const char *table_state_color(const char *state);

#endif
