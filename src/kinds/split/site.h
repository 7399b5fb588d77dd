/*
 * site.h
 *		Asking the server that has the tables.
 */
#ifndef FANOUT_SPLIT_SITE_H
#define FANOUT_SPLIT_SITE_H

#include "nodes/pg_list.h"

/* These return a List of rows, each an array of strings with NULL for NULL. */
extern List *site_query(const char *sql);
extern List *site_catalog(const char *format, ...) pg_attribute_printf(1, 2);

extern char *site_value(const char *sql);

/* Between a List of strings and the text of a text[]. */
extern List *strings_parse(const char *text);
extern char *strings_format(const List *strings);
extern bool strings_contain(const List *strings, const char *string);
extern bool strings_overlap(const List *a, const List *b);
extern char *strings_join(const List *strings, const char *separator);

static inline bool
is_true(const char *value)
{
	return value && value[0] == 't';
}

#endif
