/*
 * strings.c
 *		Lists of strings.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "engine/arguments.h"
#include "engine/strings.h"

List *
strings_from_array(ArrayType *array)
{
	char **strings = arguments_to_strings(array);
	List *list = NIL;

	for (int i = 0; i < array_count(array); i++)
		list = lappend(list, strings[i]);
	return list;
}

List *
strings_parse(const char *text)
{
	return strings_from_array(DatumGetArrayTypeP(
		OidInputFunctionCall(F_ARRAY_IN, unconstify(char *, text ? text : "{}"),
							 TEXTOID, -1)));
}

char *
strings_format(const List *strings)
{
	const char **items = palloc(list_length(strings) * sizeof(char *));

	for (int i = 0; i < list_length(strings); i++)
		items[i] = list_nth(strings, i);
	return OidOutputFunctionCall(
		F_ARRAY_OUT,
		PointerGetDatum(arguments_from_strings(items, list_length(strings))));
}

bool
strings_contain(const List *strings, const char *string)
{
	for (int i = 0; i < list_length(strings); i++)
		if (string_equal(list_nth(strings, i), string))
			return true;
	return false;
}

bool
strings_overlap(const List *a, const List *b)
{
	for (int i = 0; i < list_length(a); i++)
		if (strings_contain(b, list_nth(a, i)))
			return true;
	return false;
}

char *
strings_join(const List *strings, const char *separator)
{
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < list_length(strings); i++)
		appendStringInfo(&text, "%s%s", i > 0 ? separator : "",
						 (char *) list_nth(strings, i));
	return text.data;
}

/* As an SQL expression. */
char *
strings_literal(const List *strings)
{
	return psprintf("%s::pg_catalog.text[]",
					quote_literal_cstr(strings_format(strings)));
}

/* Unless it is there already.  It may be NULL. */
List *
strings_add(List *strings, char *string)
{
	return strings_contain(strings, string) ? strings
											: lappend(strings, string);
}
