/*
 * strings.h
 *		Lists of strings.
 */
#ifndef FANOUT_STRINGS_H
#define FANOUT_STRINGS_H

#include "nodes/pg_list.h"
#include "utils/array.h"

extern List *strings_from_array(ArrayType *array);

/* From and to the text of a text[] */
extern List *strings_parse(const char *text);
extern char *strings_format(const List *strings);
extern char *strings_literal(const List *strings);

extern bool strings_contain(const List *strings, const char *string);
extern bool strings_overlap(const List *a, const List *b);
extern List *strings_add(List *strings, char *string);
extern char *strings_join(const List *strings, const char *separator);

/* NULL equals only NULL. */
static inline bool
string_equal(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) == 0 : a == b;
}

#endif
