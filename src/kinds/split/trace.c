/*
 * trace.c
 *		Following a table's rows, and their key, up through a statement.
 *
 * A query gives the same rows range by range as it does at once, if whatever
 * looks at several rows together (GROUP BY, DISTINCT, a window) looks only at
 * rows of one key.  That takes knowing which columns are the key, at each level.
 * Where we cannot tell, a column is taken not to be.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"
#include "parser/parse_target.h"

#include "kinds/split/trace.h"
#include "ranges/calls.h"
#include "ranges/syntax.h"

#define HINT_KEY                                                               \
	"If each group has one value of some column of the table, pass that column as \"key\"."

static void
outputs_add(Outputs *outputs, char *name, int key)
{
	Output *output = palloc(sizeof(Output));

	*output = (Output){name, key};
	outputs->columns = lappend(outputs->columns, output);
}

static const Output *
outputs_find(const Outputs *outputs, const char *name)
{
	ListCell *cell;

	foreach (cell, name ? outputs->columns : NIL)
		if (((Output *) lfirst(cell))->name &&
			strcmp(((Output *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return nullptr;
}

/* Positions count from 0. */
int
outputs_key_at(const Outputs *outputs, int position)
{
	if (position < 0 ||
		position >= Min(outputs->placed, list_length(outputs->columns)))
		return NOT_KEY;
	return ((Output *) list_nth(outputs->columns, position))->key;
}

/* By the column list of an alias or a CTE. */
static Outputs
outputs_rename(Outputs outputs, List *names)
{
	Outputs renamed = {NIL, outputs.placed};

	for (int i = 0; i < list_length(outputs.columns); i++)
	{
		Output *output = list_nth(outputs.columns, i);

		if (i >= outputs.placed && list_length(names) > outputs.placed)
			break;
		outputs_add(&renamed,
					i < list_length(names) ? strVal(list_nth(names, i))
										   : output->name,
					output->key);
	}
	return renamed;
}

/* Could this ColumnRef be the item's, as far as its qualifiers tell? */
static bool
level_has_column(const Level *level, const Node *column)
{
	if (column_table(column))
		return level->rel &&
			   strcmp(column_table(column), level->rel->name) == 0;
	return !column_qualifier(column) ||
		   strcmp(column_qualifier(column), level->alias->aliasname) == 0;
}

/* Which column of the key an expression of the level is, or NOT_KEY. */
int
scope_key(const Scope *scope, const Node *expression)
{
	const Output *output = outputs_find(&scope->item, column_name(expression));

	return output && level_has_column(scope->level, expression) ? output->key
																: NOT_KEY;
}

/* What the level calls a column of the key, or NULL. */
char *
scope_key_name(const Scope *scope, int key)
{
	ListCell *cell;

	foreach (cell, scope->item.columns)
		if (((Output *) lfirst(cell))->key == key)
			return ((Output *) lfirst(cell))->name;
	return nullptr;
}

static bool
scope_has_one_item(const Scope *scope)
{
	Clauses clauses;

	clauses_of(scope->level->query, &clauses);
	return scope->level->joins == NIL &&
		   list_length(clauses.from) == (clauses.target ? 0 : 1);
}

static bool
is_star(const Node *node)
{
	if (IsA(node, A_Indirection))
		return IsA(llast(((A_Indirection *) node)->indirection), A_Star);
	return IsA(node, ColumnRef) && !column_name(node);
}

static void
outputs_add_star(Outputs *outputs, const Scope *scope, const Node *star)
{
	bool ours = IsA(star, ColumnRef) && level_has_column(scope->level, star);
	bool exact = ours && !scope->level->hidden &&
				 (column_qualifier(star) || scope_has_one_item(scope));
	int64 placed = (int64) list_length(outputs->columns) +
				   (exact ? scope->item.placed : 0);

	outputs->placed = (int) Min(outputs->placed, placed);
	if (ours)
		outputs->columns = list_concat(outputs->columns, scope->item.columns);
}

static Outputs
scope_outputs(const Scope *scope)
{
	Outputs outputs = {NIL, PG_INT32_MAX};
	Clauses clauses;
	ListCell *cell;

	clauses_of(scope->level->query, &clauses);
	foreach (cell, clauses.outputs)
	{
		ResTarget *target = lfirst(cell);

		if (is_star(target->val))
			outputs_add_star(&outputs, scope, target->val);
		else
			outputs_add(&outputs,
						target->name ? target->name
									 : FigureColname(target->val),
						scope_key(scope, target->val));
	}
	return outputs;
}

/*
 * GROUP BY and DISTINCT ON can name a result column too, by position or by name.
 * A bare name means the input column to the one, and the result column to the other.
 */
static int
clause_item_key(const Scope *scope, const Outputs *result, Node *item,
				bool results_first)
{
	char *name = column_name(item);
	const Output *output =
		name && !column_qualifier(item) ? outputs_find(result, name) : nullptr;

	if (IsA(item, A_Const) && IsA(&((A_Const *) item)->val, Integer))
		return outputs_key_at(result, intVal(&((A_Const *) item)->val) - 1);
	if (output && (results_first || (scope_has_one_item(scope) &&
									 scope->item.placed == PG_INT32_MAX &&
									 !outputs_find(&scope->item, name))))
		return output->key;
	return scope_key(scope, item);
}

/* With no result, the items are plain expressions. */
static bool
clause_has_key(const Scope *scope, const Outputs *result, List *items,
			   bool results_first, int nkeys)
{
	Bitmapset *keys = nullptr;
	ListCell *cell;

	foreach (cell, items)
	{
		Node *item = lfirst(cell);
		int key;

		if (IsA(item, RowExpr) &&
			((RowExpr *) item)->row_format == COERCE_IMPLICIT_CAST &&
			clause_has_key(scope, nullptr, ((RowExpr *) item)->args, false,
						   nkeys))
			return true;
		key = result ? clause_item_key(scope, result, item, results_first)
					 : scope_key(scope, item);
		if (key != NOT_KEY)
			keys = bms_add_member(keys, key);
	}
	return bms_num_members(keys) == nkeys;
}

static bool
outputs_have_key(const Outputs *outputs, int nkeys)
{
	Scope scope = {.item = *outputs};

	for (int key = 0; key < nkeys; key++)
		if (!scope_key_name(&scope, key))
			return false;
	return true;
}

static List *
window_partition(const SelectStmt *query, const WindowDef *window)
{
	char *named = window->refname ? window->refname : window->name;
	ListCell *cell;

	if (window->partitionClause || !named)
		return window->partitionClause;
	foreach (cell, query->windowClause)
		if (lfirst(cell) != window &&
			strcmp(lfirst_node(WindowDef, cell)->name, named) == 0)
			return window_partition(query, lfirst(cell));
	return NIL;
}

static Refusal *
check_select(const Scope *scope, const Outputs *result, const SplitKey *key)
{
	SelectStmt *query = castNode(SelectStmt, scope->level->query);
	int nkeys = list_length(key->attributes);
	char *names = strings_join(key_names(key), ", ");
	Calls calls = select_calls(query);
	ListCell *cell;

	if (query->limitCount || query->limitOffset)
		return refuse(
			"Put the rows in a table first, or leave the statement whole.",
			"its LIMIT or OFFSET would apply to each range");
	if ((calls.aggregate || scope->level->aggregates || query->groupClause ||
		 query->havingClause) &&
		!clause_has_key(scope, result, query->groupClause, false, nkeys))
		return refuse(
			HINT_KEY,
			"it aggregates across ranges: it does not GROUP BY the key (%s)",
			names);
	if (query->distinctClause &&
		!(linitial(query->distinctClause)
			  ? clause_has_key(scope, result, query->distinctClause, true,
							   nkeys)
			  : outputs_have_key(result, nkeys)))
		return refuse(
			HINT_KEY,
			"its DISTINCT compares rows across ranges: it does not include the key (%s)",
			names);
	foreach (cell, calls.windows)
		if (!clause_has_key(scope, nullptr,
							window_partition(query, lfirst(cell)), false,
							nkeys))
			return refuse(
				HINT_KEY,
				"a window function looks across ranges: it does not PARTITION BY the key (%s)",
				names);
	return nullptr;
}

static Outputs
table_outputs(const SplitKey *key)
{
	Outputs outputs = {NIL, PG_INT32_MAX};
	ListCell *cell;

	foreach (cell, key->rel->attributes)
	{
		int position = list_length(key->attributes) - 1;

		while (position != NOT_KEY &&
			   key_attribute(key, position) != lfirst(cell))
			position--;
		outputs_add(&outputs, ((Attribute *) lfirst(cell))->name, position);
	}
	return outputs;
}

Refusal *
trace_key(const Path *path, const SplitKey *key, Trace *trace)
{
	*trace = (Trace){.result = table_outputs(key)};

	for (int i = list_length(path->levels) - 1; i >= 0; i--)
	{
		Level *level = list_nth(path->levels, i);
		Outputs item = level->cte ? outputs_rename(trace->result,
												   level->cte->aliascolnames)
								  : trace->result;
		Refusal *refusal;

		trace->top =
			(Scope){level, outputs_rename(item, level->alias->colnames)};
		trace->result = scope_outputs(&trace->top);
		if (!trace->bottom.level)
			trace->bottom = trace->top;
		if (!IsA(level->query, SelectStmt))
			continue;

		trace->ordered |= ((SelectStmt *) level->query)->sortClause != NIL;
		if ((refusal = check_select(&trace->top, &trace->result, key)) !=
			nullptr)
			return refusal;
	}
	return nullptr;
}
