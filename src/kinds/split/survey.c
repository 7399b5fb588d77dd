/*
 * survey.c
 *		All that a statement names and contains, through views and policies.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "compat.h"
#include "kinds/split/survey.h"
#include "ranges/calls.h"
#include "ranges/syntax.h"

typedef struct Walk
{
	Survey *survey;
	Node *query;   /* the statement that we are in */
	List *ctes;	   /* in scope, the innermost first */
	List *parts;   /* that we are inside */
	List *entered; /* names of the tables whose policies we are inside */
	bool one_row;  /* the query is asked for one row, or if it has any */
} Walk;

static bool walk_node(Node *node, Walk *walk);

static void
walk_mark_unstable(Walk *walk, char *why)
{
	ListCell *cell;

	foreach (cell, walk->parts)
		((Part *) lfirst(cell))->unstable = why;
}

/* With no Rel, we cannot tell what columns the alias brings. */
static void
walk_declare(Walk *walk, char *alias, const Rel *rel)
{
	ListCell *cell;

	foreach (cell, walk->parts)
	{
		Part *part = lfirst(cell);

		part->aliases = lappend(part->aliases, alias ? alias : "");
		part->more_columns |= !rel;
		for (int i = 0; rel && i < list_length(rel->attributes); i++)
			part->columns =
				lappend(part->columns,
						((Attribute *) list_nth(rel->attributes, i))->name);
	}
}

/* Returns the state for walking inside it. */
static Walk
walk_enter(const Walk *walk, void *node)
{
	Walk inner = *walk;
	Part *part = palloc0(sizeof(Part));

	part->node = node;
	part->query = walk->query;
	walk->survey->parts = lappend(walk->survey->parts, part);
	inner.parts = lappend(list_copy(walk->parts), part);
	inner.one_row = false;
	return inner;
}

static void
walk_rel(Walk *walk, Reference *reference)
{
	Rel *rel = reference->rel;
	Walk inner = *walk;
	ListCell *cell;

	/* What a view is made of is written with it, and not read besides. */
	if (rel->query)
		inner = walk_enter(walk, reference->name);
	inner.ctes = NIL;
	if (rel->query && reference->writer && rel->base)
	{
		walk_node((Node *) castNode(SelectStmt, rel->query)->targetList,
				  &inner);
		walk_node(castNode(SelectStmt, rel->query)->whereClause, &inner);
		walk_rel(&inner, &(Reference){reference->name, nullptr, rel->base,
									  reference->writer});
	}
	else
		walk_node(rel->query, &inner);

	if (strings_contain(walk->entered, rel->name))
		return;
	inner.entered = lappend(list_copy(walk->entered), rel->name);
	foreach (cell, rel->policies)
		walk_node(parse_sql(psprintf("SELECT %s", (char *) lfirst(cell))),
				  &inner);
}

static void
walk_name(Walk *walk, RangeVar *name, Node *writer)
{
	Survey *survey = walk->survey;
	Reference *reference = palloc0(sizeof(Reference));
	ListCell *cell;

	reference->name = name;
	reference->writer = writer;
	foreach (cell, name->schemaname || writer ? NIL : walk->ctes)
		if (!reference->cte &&
			strcmp(lfirst_node(CommonTableExpr, cell)->ctename,
				   name->relname) == 0)
			reference->cte = lfirst(cell);

	survey->references = lappend(survey->references, reference);
	if (writer)
		survey->writes = lappend(survey->writes, reference);
	if (reference->cte)
		reference->cte->cterefcount++;
	else
		reference->rel = rel_of(name);

	/* Only partitions receive what is inserted into their parent. */
	if (writer && IsA(writer, InsertStmt) && rel_has_children(reference->rel))
		reference->rel =
			rel_describe(psprintf("%u", reference->rel->oid), true);

	walk_declare(walk, range_alias(name),
				 range_renames_columns(name) ? nullptr : reference->rel);
	if (reference->rel)
		walk_rel(walk, reference);
}

/* A CTE sees those before it, or with RECURSIVE all. */
static void
walk_with(Walk *walk, WithClause *with)
{
	ListCell *cell;

	if (with->recursive)
		walk->ctes = list_concat_copy(with->ctes, walk->ctes);
	foreach (cell, with->ctes)
	{
		Walk inner = walk_enter(walk, lfirst(cell));

		walk_node(lfirst_node(CommonTableExpr, cell)->ctequery, &inner);
		walk->ctes = lcons(lfirst(cell), list_copy(walk->ctes));
	}
}

static void
walk_statement(Node *node, const Clauses *clauses, Walk *outer)
{
	SelectStmt *query = (SelectStmt *) node;
	Walk walk = *outer;

	if (IsA(node, SelectStmt) && (query->limitCount || query->limitOffset) &&
		!query->sortClause && !walk.one_row)
		walk_mark_unstable(&walk, "has a LIMIT or OFFSET without ORDER BY");
	walk.one_row = false;
	walk.query = node;

	if (clauses->with)
		walk_with(&walk, clauses->with);
	if (clauses->target)
		walk_name(&walk, clauses->target, node);
	raw_expression_tree_walker(node, walk_node, &walk);
}

static void
walk_function(Walk *walk, List *name, bool is_operator)
{
	walk->survey->draws_number |= strcmp(strVal(llast(name)), "nextval") == 0;
	if (walk->parts && (function_traits(name, is_operator) & FUNCTION_VOLATILE))
		walk_mark_unstable(walk, psprintf("uses volatile %s %s",
										  is_operator ? "operator" : "function",
										  strVal(llast(name))));
}

static void
walk_part(Node *node, Alias *alias, Walk *walk)
{
	Walk inner;

	walk_declare(walk, alias ? alias->aliasname : nullptr, nullptr);
	inner = walk_enter(walk, node);
	if (IsA(node, RangeTableSample) && !((RangeTableSample *) node)->repeatable)
		walk_mark_unstable(&inner, "takes a sample without REPEATABLE");
	raw_expression_tree_walker(node, walk_node, &inner);
}

static void
walk_join(const JoinExpr *join, Walk *walk)
{
	if (join->alias)
		walk_declare(walk, join->alias->aliasname, nullptr);
	if (join->join_using_alias)
		walk_declare(walk, join->join_using_alias->aliasname, nullptr);
}

static void
walk_sublink(SubLink *link, Walk *walk)
{
	Walk inner = walk_enter(walk, link);

	inner.one_row = link->subLinkType == EXISTS_SUBLINK ||
					link->subLinkType == EXPR_SUBLINK ||
					link->subLinkType == MULTIEXPR_SUBLINK;
	walk_node(link->testexpr, walk);
	walk_node(link->subselect, &inner);
}

static SubLink *
array_sublink(Node *query)
{
	SubLink *link = makeNode(SubLink);

	link->subLinkType = ARRAY_SUBLINK;
	link->subselect = query;
	return link;
}

static void
walk_note(Node *node, Walk *walk)
{
	WindowDef *over;
	ListCell *cell;

	foreach (cell, walk->parts)
	{
		Part *part = lfirst(cell);

		if (IsA(node, ColumnRef))
			part->uses = lappend(part->uses, node);
		else if (is_call(node, &over) && !over)
			part->calls = lappend(part->calls, node);
		else if (IsA(node, ResTarget) && ((ResTarget *) node)->name)
			part->columns = lappend(part->columns, ((ResTarget *) node)->name);
	}
}

static bool
walk_node(Node *node, Walk *walk)
{
	Clauses clauses;
	Alias *alias = nullptr;

	CHECK_FOR_INTERRUPTS();
	if (!node || IsA(node, WithClause) || IsA(node, LockingClause))
		return false;

	if (clauses_of(node, &clauses))
		walk_statement(node, &clauses, walk);
	else if (IsA(node, RangeVar))
	{
		if (!survey_reference(walk->survey, (RangeVar *) node))
			walk_name(walk, (RangeVar *) node, nullptr);
	}
	else if (IsA(node, SubLink))
		walk_sublink((SubLink *) node, walk);
	else if (json_array_query(node))
		walk_sublink(array_sublink(json_array_query(node)), walk);
	else if (is_json_table(node, &alias))
		walk_part(node, alias, walk);
	else if (IsA(node, RangeSubselect))
		walk_part(node, ((RangeSubselect *) node)->alias, walk);
	else if (IsA(node, RangeFunction))
		walk_part(node, ((RangeFunction *) node)->alias, walk);
	else if (IsA(node, RangeTableFunc))
		walk_part(node, ((RangeTableFunc *) node)->alias, walk);
	else if (IsA(node, RangeTableSample))
		walk_part(node, nullptr, walk);
	else
	{
		if (IsA(node, FuncCall))
			walk_function(walk, ((FuncCall *) node)->funcname, false);
		else if (IsA(node, A_Expr) && ((A_Expr *) node)->kind == AEXPR_OP)
			walk_function(walk, ((A_Expr *) node)->name, true);
		else if (IsA(node, JoinExpr))
			walk_join((JoinExpr *) node, walk);
		walk_note(node, walk);
		raw_expression_tree_walker(node, walk_node, walk);
	}
	return false;
}

Survey *
survey_statement(Node *statement)
{
	Walk walk = {.survey = palloc0(sizeof(Survey))};

	walk.survey->statement = statement;
	walk_node(statement, &walk);
	return walk.survey;
}

Reference *
survey_reference(const Survey *survey, const RangeVar *name)
{
	ListCell *cell;

	foreach (cell, survey->references)
		if (((Reference *) lfirst(cell))->name == name)
			return lfirst(cell);
	return nullptr;
}

/* Is this ColumnRef in the part certainly one of a query around it? */
bool
part_borrows(const Part *part, const Node *column)
{
	char *qualifier = column_qualifier(column);
	char *name = column_name(column);

	if (qualifier)
		return !strings_contain(part->aliases, qualifier) &&
			   !strings_contain(part->aliases, "");
	return name && !part->more_columns &&
		   !strings_contain(part->columns, name) &&
		   !strings_contain(part->aliases, name);
}

static int
part_count_borrowed(const Part *part, const List *columns)
{
	int count = 0;

	for (int i = 0; i < list_length(columns); i++)
		count += part_borrows(part, list_nth(columns, i));
	return count;
}

/* If so, it runs for each row. */
bool
part_is_correlated(const Part *part)
{
	return part_count_borrowed(part, part->uses) > 0;
}

/* An aggregate in a subquery belongs to the outer query, if all its columns do. */
static bool
part_aggregates_outside(const Part *part)
{
	ListCell *cell;

	foreach (cell, part->calls)
	{
		List *columns = columns_in(lfirst(cell));

		if (columns &&
			part_count_borrowed(part, columns) == list_length(columns) &&
			call_is_aggregate(lfirst(cell)))
			return true;
	}
	return false;
}

/* Has the query an aggregate that is written inside one of its subqueries? */
bool
survey_finds_aggregate(const Survey *survey, const Node *query)
{
	ListCell *cell;

	foreach (cell, survey->parts)
	{
		Part *part = lfirst(cell);

		if (part->query == query && IsA(part->node, SubLink) &&
			part_aggregates_outside(part))
			return true;
	}
	return false;
}
