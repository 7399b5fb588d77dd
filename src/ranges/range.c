/*
 * range.c
 *		A range of keys: its condition, its label, and its form as a task.
 *
 * Neighbours share a bound, which one includes and the other leaves out, and the
 * outermost ranges have no limit.  So every key is in exactly one range, however
 * poor the sample was, and no arithmetic on keys is needed.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "engine/arguments.h"
#include "engine/site.h"
#include "ranges/range.h"

typedef struct Condition
{
	const Recipe *recipe;
	const List *columns;
	List *terms;
} Condition;

Range *
range_make(Bound low, Bound high, double rows)
{
	Range *range = palloc(sizeof(Range));

	*range = (Range){.low = low, .high = high, .rows = rows};
	return range;
}

/* Compares so many columns, from the first, as a row if they are several. */
static void
condition_compare(Condition *condition, int first, int count,
				  const char *operator, Bound bound)
{
	const Recipe *recipe = condition->recipe;
	List *left = NIL;
	List *right = NIL;

	for (int i = first; i < first + count; i++)
	{
		char *column = list_nth(condition->columns, i);
		char *type = list_nth(recipe->types, i);

		left = lappend(left, recipe_has_trait(recipe, i, TRAIT_DOMAIN)
								 ? psprintf("%s::%s", column, type)
								 : column);
		right = lappend(right,
						psprintf("%s::%s", quote_literal_cstr(bound[i]), type));
	}
	condition->terms =
		lappend(condition->terms,
				psprintf(count > 1 ? "(%s) OPERATOR(%s.%s) (%s)"
								   : "%s OPERATOR(%s.%s) %s",
						 strings_join(left, ", "), recipe->operators, operator,
						 strings_join(right, ", ")));
}

/*
 * An index scan stops only on the first column of a row comparison, and the
 * planner estimates only plain ones well.  So leading columns that both bounds
 * share are compared for equality, and the next one by itself as well.
 */
static void
condition_bound(Condition *condition, const Range *range, bool after_low)
{
	int width = list_length(condition->columns);
	bool whole = width == recipe_width(condition->recipe);
	int first = 0;

	while (first < width - 1 && range->low && range->high &&
		   strcmp(range->low[first], range->high[first]) == 0)
		condition_compare(condition, first++, 1, "=", range->low);

	if (range->low && first < width - 1)
		condition_compare(condition, first, 1, ">=", range->low);
	if (range->high && first < width - 1)
		condition_compare(condition, first, 1, "<=", range->high);
	if (range->low)
		condition_compare(condition, first, width - first,
						  after_low ? ">" : ">=", range->low);
	if (range->high)
		condition_compare(condition, first, width - first,
						  whole ? "<" : "<=", range->high);
}

/* IS NULL would look into a value of a composite type. */
static char *
condition_build(const Recipe *recipe, const Range *range, const List *columns,
				bool after_low)
{
	Condition condition = {recipe, columns, NIL};

	if (range->nulls && list_length(columns) < recipe_width(recipe))
		return "true";

	for (int i = 0; i < list_length(columns); i++)
		if (recipe_has_trait(recipe, i, TRAIT_NULLABLE))
			condition.terms =
				lappend(condition.terms, psprintf("%s IS %sDISTINCT FROM NULL",
												  (char *) list_nth(columns, i),
												  range->nulls ? "NOT " : ""));
	if (range->nulls)
		return psprintf("(%s)", strings_join(condition.terms, " OR "));

	condition_bound(&condition, range, after_low);
	if (recipe->last_key)
		condition_compare(&condition, 0, 1, "<=", (char *[]){recipe->last_key});
	return condition.terms ? strings_join(condition.terms, " AND ") : "true";
}

/*
 * On these expressions for the key's columns.  If they are only its first ones,
 * the condition is one that all rows of the range meet.
 */
char *
range_condition(const Recipe *recipe, const Range *range, const List *columns)
{
	return condition_build(recipe, range, columns, false);
}

char *
range_statement(const Recipe *recipe, const Range *range)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < list_length(recipe->pieces); i++)
	{
		if (i > 0)
			appendStringInfoString(&sql,
								   range_condition(recipe, range,
												   strings_parse(
													   list_nth(recipe->holes,
																i - 1))));
		appendStringInfoString(&sql, list_nth(recipe->pieces, i));
	}
	return sql.data;
}

/* FROM and WHERE for the range's rows, or for those above its lower bound. */
char *
range_rows_sql(const Recipe *recipe, const Range *range, bool after_low)
{
	return psprintf("FROM %s WHERE %s", recipe->relation,
					condition_build(recipe, range, recipe->columns, after_low));
}

static Bound
range_select(const Recipe *recipe, const Range *range, bool after_low,
			 const char *order, double offset)
{
	List *rows =
		site_query(current_site,
				   psprintf("SELECT %s %s ORDER BY %s%s OFFSET %.0f LIMIT 1",
							strings_join(recipe->columns, ", "),
							range_rows_sql(recipe, range, after_low),
							strings_join(recipe->columns,
										 psprintf("%s, ", order)),
							order, offset));

	return rows ? linitial(rows) : nullptr;
}

/* The key that comes after so many rows of the range, or NULL. */
Bound
range_probe(const Recipe *recipe, const Range *range, bool after_low,
			double offset)
{
	return range_select(recipe, range, after_low, "", offset);
}

Bound
range_last_key(const Recipe *recipe, const Range *range)
{
	return range_select(recipe, range, false, " DESC", 0);
}

char *
bound_label(const Recipe *recipe, Bound bound)
{
	return arguments_label(
		arguments_from_strings((const char **) bound, recipe_width(recipe)));
}

/* In the manner of a range type. */
char *
range_label(const Recipe *recipe, const Range *range)
{
	if (range->nulls)
		return "NULL";
	return psprintf("%c%s, %s)", range->low ? '[' : '(',
					range->low ? bound_label(recipe, range->low) : "",
					range->high ? bound_label(recipe, range->high) : "");
}

/* The arguments are the rows (NULL for "nulls"), both bounds, and the marks. */
void
range_to_task(const Recipe *recipe, const Range *range, Task *task)
{
	int width = recipe_width(recipe);
	int count = 1 + (2 + list_length(range->marks)) * width;
	const char **strings = palloc0(count * sizeof(char *));
	ListCell *cell;

	strings[0] = range->nulls ? nullptr : psprintf("%.0f", range->rows);
	foreach (cell,
			 list_concat(list_make2(range->low, range->high), range->marks))
		if (lfirst(cell))
			memcpy(&strings[1 + foreach_current_index(cell) * width],
				   lfirst(cell), width * sizeof(char *));

	task->args = arguments_from_strings(strings, count);
	task->label = range_label(recipe, range);
}

Range *
range_of_task(const Recipe *recipe, const Task *task)
{
	int width = recipe_width(recipe);
	char **strings = arguments_to_strings(task->args);
	Bound low = &strings[1];
	Bound high = &strings[1 + width];
	Range *range = range_make(low[0] ? low : nullptr, high[0] ? high : nullptr,
							  strings[0] ? strtod(strings[0], nullptr) : 0);

	range->nulls = !strings[0];
	for (int i = 1 + 2 * width; i < array_count(task->args); i += width)
		range->marks = lappend(range->marks, &strings[i]);
	return range;
}
