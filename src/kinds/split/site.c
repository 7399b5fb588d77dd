/*
 * site.c
 *		Asking the server that has the tables.
 *
 * All that split knows of tables comes through here, as SQL text in and text
 * out, with the caller's own privileges.  So none of it depends on the server
 * being this one.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/arguments.h"
#include "kinds/split/site.h"

static void
site_set(const char *name, const char *value)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
}

static List *
site_run(const char *sql, bool catalog)
{
	MemoryContext context = CurrentMemoryContext;
	int nest_level = NewGUCNestLevel();
	List *rows = NIL;

	/* Values must read back the same in any session. */
	site_set("DateStyle", "ISO");
	site_set("IntervalStyle", "postgres");
	site_set("extra_float_digits", "3");

	/* These queries are over before either would pay. */
	site_set("jit", "off");
	site_set("max_parallel_workers_per_gather", "0");
	if (catalog)
		site_set("search_path", "pg_catalog, pg_temp");

	PushActiveSnapshot(GetTransactionSnapshot());
	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run: %s", sql);
	MemoryContextSwitchTo(context);
	for (uint64 i = 0; i < SPI_tuptable->numvals; i++)
	{
		TupleDesc desc = SPI_tuptable->tupdesc;
		char **row = palloc(desc->natts * sizeof(char *));

		for (int column = 0; column < desc->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], desc, column + 1);
		rows = lappend(rows, row);
	}
	SPI_finish();
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);
	return rows;
}

/* Under the caller's search_path: the SQL must qualify what it names. */
List *
site_query(const char *sql)
{
	return site_run(sql, false);
}

/* With only pg_catalog in the path.  Names come back qualified. */
List *
site_catalog(const char *format, ...)
{
	StringInfoData sql;
	int needed;

	initStringInfo(&sql);
	do
	{
		va_list arguments;

		va_start(arguments, format);
		needed = appendStringInfoVA(&sql, format, arguments);
		va_end(arguments);
		enlargeStringInfo(&sql, needed);
	} while (needed > 0);
	return site_run(sql.data, true);
}

/* The first value of the first row, or NULL. */
char *
site_value(const char *sql)
{
	List *rows = site_query(sql);

	return rows ? ((char **) linitial(rows))[0] : NULL;
}

List *
strings_parse(const char *text)
{
	ArrayType *array = DatumGetArrayTypeP(
		OidInputFunctionCall(F_ARRAY_IN, unconstify(char *, text ? text : "{}"),
							 TEXTOID, -1));
	char **strings = arguments_to_strings(array);
	List *list = NIL;

	for (int i = 0; i < array_count(array); i++)
		list = lappend(list, strings[i]);
	return list;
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
	for (int i = 0; string && i < list_length(strings); i++)
		if (strcmp(list_nth(strings, i), string) == 0)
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
