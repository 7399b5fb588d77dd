/*
 * syntax.c
 *		Small questions about raw parse trees.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "utils/builtins.h"

#include "compat.h"
#include "ranges/syntax.h"

/* Of one statement that the server wrote, or has accepted. */
Node *
parse_sql(const char *text)
{
	return linitial_node(RawStmt, raw_parser(text, RAW_PARSE_DEFAULT))->stmt;
}

/* Returns false if the node is no statement. */
bool
clauses_of(Node *node, Clauses *clauses)
{
	SelectStmt *query = (SelectStmt *) node;
	UpdateStmt *update = (UpdateStmt *) node;
	DeleteStmt *delete = (DeleteStmt *) node;
	InsertStmt *insert = (InsertStmt *) node;
	MergeStmt *merge = (MergeStmt *) node;

	if (IsA(node, SelectStmt))
		*clauses = (Clauses){nullptr, query->fromClause, query->whereClause,
							 query->targetList, query->withClause};
	else if (IsA(node, UpdateStmt))
		*clauses =
			(Clauses){update->relation, update->fromClause, update->whereClause,
					  returning_list(update), update->withClause};
	else if (IsA(node, DeleteStmt))
		*clauses = (Clauses){delete->relation, delete->usingClause,
							 delete->whereClause, returning_list(delete),
							 delete->withClause};
	else if (IsA(node, InsertStmt))
		*clauses = (Clauses){insert->relation, NIL, nullptr,
							 returning_list(insert), insert->withClause};
	else if (IsA(node, MergeStmt))
		*clauses = (Clauses){merge->relation, list_make1(merge->sourceRelation),
							 merge->joinCondition, NIL, merge->withClause};
	else
		return false;
	return true;
}

/* Returns NULL for anything but a plain column. */
char *
column_name(const Node *node)
{
	if (!node || !IsA(node, ColumnRef) ||
		!IsA(llast(((ColumnRef *) node)->fields), String))
		return nullptr;
	return strVal(llast(((ColumnRef *) node)->fields));
}

/* The "t" of t.column or t.*, or NULL. */
char *
column_qualifier(const Node *node)
{
	List *fields = castNode(ColumnRef, node)->fields;

	return list_length(fields) > 1
			   ? strVal(list_nth(fields, list_length(fields) - 2))
			   : nullptr;
}

/* The "s.t" of s.t.column, in the form of a Rel's name, or NULL. */
char *
column_table(const Node *node)
{
	List *fields = castNode(ColumnRef, node)->fields;

	if (list_length(fields) < 3)
		return nullptr;
	return quote_qualified_identifier(strVal(list_nth(fields,
													  list_length(fields) - 3)),
									  column_qualifier(node));
}

static bool
collect_columns(Node *node, List **columns)
{
	if (node && IsA(node, ColumnRef))
		*columns = lappend(*columns, node);
	return raw_expression_tree_walker(node, collect_columns, columns);
}

/* The ColumnRefs, at any depth. */
List *
columns_in(Node *expression)
{
	List *columns = NIL;

	collect_columns(expression, &columns);
	return columns;
}

List *
column_names_in(Node *expression)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, columns_in(expression))
		if (column_name(lfirst(cell)))
			names = lappend(names, column_name(lfirst(cell)));
	return names;
}

/* The conditions that must all hold. */
List *
conjuncts(Node *condition)
{
	List *all = NIL;
	Node *left;
	Node *right;
	ListCell *cell;
	ListCell *other;

	if (!condition)
		return NIL;
	if (is_equality(condition, &left, &right) && left && IsA(left, RowExpr) &&
		IsA(right, RowExpr))
	{
		forboth (cell, ((RowExpr *) left)->args, other,
				 ((RowExpr *) right)->args)
			all = lappend(all, makeSimpleA_Expr(AEXPR_OP, "=", lfirst(cell),
												lfirst(other), -1));
		return all;
	}
	if (!IsA(condition, BoolExpr) ||
		((BoolExpr *) condition)->boolop != AND_EXPR)
		return list_make1(condition);
	foreach (cell, ((BoolExpr *) condition)->args)
		all = list_concat(all, conjuncts(lfirst(cell)));
	return all;
}

bool
is_equality(Node *node, Node **left, Node **right)
{
	A_Expr *comparison = (A_Expr *) node;

	if (!IsA(node, A_Expr) || comparison->kind != AEXPR_OP ||
		strcmp(strVal(llast(comparison->name)), "=") != 0)
		return false;
	*left = comparison->lexpr;
	*right = comparison->rexpr;
	return true;
}

char *
range_alias(const RangeVar *name)
{
	return name->alias ? name->alias->aliasname : name->relname;
}

bool
range_renames_columns(const RangeVar *name)
{
	return name->alias && name->alias->colnames;
}

/* The names in a SET list, or in the column list of an INSERT. */
List *
assigned_columns(List *targets)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, targets)
		names = lappend(names, lfirst_node(ResTarget, cell)->name);
	return names;
}

/* The plain column that a SET item gives its whole target, or NULL. */
Node *
assigned_source(const ResTarget *item)
{
	MultiAssignRef *multi = (MultiAssignRef *) item->val;
	Node *value = item->val;

	if (IsA(value, MultiAssignRef) && IsA(multi->source, RowExpr) &&
		list_length(((RowExpr *) multi->source)->args) == multi->ncolumns)
		value = list_nth(((RowExpr *) multi->source)->args, multi->colno - 1);
	return column_name(value) && !item->indirection ? value : nullptr;
}

/* Is it SET c = alias.c?  With no alias in the text, c can mean nothing else. */
bool
assigns_from(const ResTarget *item, const char *alias)
{
	Node *source = assigned_source(item);

	return source && strcmp(column_name(source), item->name) == 0 &&
		   !column_table(source) &&
		   (!column_qualifier(source) ||
			strcmp(column_qualifier(source), alias) == 0);
}
