/*
 * calls.c
 *		The functions that a raw parse tree calls.
 */
#include "postgres.h"

#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"

#include "compat.h"
#include "ranges/calls.h"
#include "ranges/catalog.h"

/* What is true of any function, or operator's function, that the name can mean. */
int
function_traits(List *name, bool is_operator)
{
	char *schemas = list_length(name) > 1
						? strings_format(list_make1(
							  strVal(list_nth(name, list_length(name) - 2))))
						: site_value(current_site,
									 "SELECT pg_catalog.current_schemas(true)");
	char **row = first_row(site_catalog(
		current_site,
		"SELECT bool_or(prokind = 'a'), bool_or(provolatile = 'v') FROM %s "
		"JOIN pg_namespace n ON n.oid = %s WHERE %s = %s AND nspname = ANY (%s)",
		is_operator ? "pg_operator JOIN pg_proc p ON p.oid = oprcode"
					: "pg_proc",
		is_operator ? "oprnamespace" : "pronamespace",
		is_operator ? "oprname" : "proname",
		quote_literal_cstr(strVal(llast(name))), quote_literal_cstr(schemas)));

	return (is_true(row[0]) ? FUNCTION_AGGREGATE : 0) |
		   (is_true(row[1]) ? FUNCTION_VOLATILE : 0);
}

/* Is it a call of a function, or an aggregate with syntax of its own?  If so, sets *over. */
bool
is_call(const Node *node, WindowDef **over)
{
	if (!IsA(node, FuncCall))
		return is_json_aggregate(node, over);
	*over = ((const FuncCall *) node)->over;
	return true;
}

bool
call_is_aggregate(const Node *call)
{
	return !IsA(call, FuncCall) ||
		   (function_traits(((const FuncCall *) call)->funcname, false) &
			FUNCTION_AGGREGATE);
}

static bool
collect_calls(Node *node, Calls *calls)
{
	WindowDef *over = nullptr;

	/* With no FROM of its own, a subquery can only aggregate our rows. */
	if (!node || (IsA(node, SelectStmt) && ((SelectStmt *) node)->fromClause))
		return false;
	if (is_call(node, &over) && !over)
		calls->aggregate = calls->aggregate || call_is_aggregate(node);
	else if (over)
		calls->windows = lappend(calls->windows, over);
	return raw_expression_tree_walker(node, collect_calls, calls);
}

/* The calls in a query that look at several of its rows. */
Calls
select_calls(const SelectStmt *query)
{
	Calls calls = {};

	collect_calls((Node *) list_make4(query->targetList, query->sortClause,
									  query->distinctClause,
									  query->windowClause),
				  &calls);
	return calls;
}
