/*
 * path.c
 *		The tables that a statement's rows could be divided by.
 *
 * A table qualifies if each row that the statement writes stems from exactly one
 * of its rows: it is the target of an UPDATE or DELETE, or is reached through
 * FROM clauses on the side that joins preserve.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "kinds/split/trace.h"
#include "ranges/syntax.h"

typedef struct Search
{
	const Survey *survey;
	List **paths;
	List *levels; /* above the query at hand */
	Node *query;
	List *joins;
	Refusal *obstacle;
} Search;

static void search_query(Search search, Node *query);

static void
search_obstruct(Search *search, Refusal *obstacle)
{
	if (!search->obstacle)
		search->obstacle = obstacle;
}

static Level *
search_descend(Search *search, void *item, Alias *alias, CommonTableExpr *cte)
{
	Level *level = palloc(sizeof(Level));
	ListCell *cell;

	*level = (Level){.query = search->query,
					 .item = item,
					 .alias = alias,
					 .cte = cte,
					 .joins = search->joins};
	level->aggregates = survey_finds_aggregate(search->survey, search->query);
	foreach (cell, search->joins)
	{
		Alias *outer = lfirst_node(JoinExpr, cell)->alias;

		if (level->hidden)
			break;
		level->hidden = outer != nullptr;
		if (outer)
			level->alias = makeAlias(outer->aliasname, alias->colnames);
	}
	search->levels = lappend(list_copy(search->levels), level);
	search->joins = NIL;
	return level;
}

static bool
levels_include(List *levels, const Node *node)
{
	ListCell *cell;

	foreach (cell, levels)
	{
		Level *level = lfirst(cell);

		if (level->item == node || (Node *) level->cte == node)
			return true;
	}
	return false;
}

bool
path_includes(const Path *path, const Node *node)
{
	return levels_include(path->levels, node);
}

static void
search_name(Search search, RangeVar *name)
{
	Reference *reference = survey_reference(search.survey, name);
	CommonTableExpr *cte = reference->cte;
	Level *level;
	Path *path;

	if (cte && levels_include(search.levels, (Node *) cte))
		return;
	level = search_descend(&search, name,
						   name->alias ? name->alias
									   : makeAlias(name->relname, NIL),
						   cte);
	level->rel = reference->rel;

	if (cte && cte->cterefcount > 1)
		search_obstruct(&search,
						refuse(HINT_RANGE_FORM,
							   "WITH query \"%s\" is used more than once",
							   cte->ctename));
	if (cte)
	{
		search_query(search, cte->ctequery);
		return;
	}

	path = palloc(sizeof(Path));
	*path = (Path){search.levels, reference, search.obstacle};
	*search.paths = lappend(*search.paths, path);
}

static void search_item(Search search, Node *item);

static void
search_side(Search search, Node *side, bool nullable)
{
	if (nullable)
		search_obstruct(
			&search,
			refuse(
				"Split by a table on the other side of the join, with "
				"\"relation\" and, if it has no unique index, \"key\".",
				"the table to split by is on the nullable side of an outer join"));
	search_item(search, side);
}

static void
search_item(Search search, Node *item)
{
	JoinExpr *join = (JoinExpr *) item;
	RangeSubselect *subquery = (RangeSubselect *) item;

	check_stack_depth();
	if (IsA(item, RangeVar))
		search_name(search, (RangeVar *) item);
	else if (IsA(item, RangeSubselect))
	{
		search_descend(&search, item,
					   subquery->alias ? subquery->alias : makeAlias("", NIL),
					   nullptr);
		search_query(search, subquery->subquery);
	}
	else if (IsA(item, JoinExpr))
	{
		if (join->alias && join->alias->colnames)
			search_obstruct(
				&search,
				refuse(
					"Take the column names off the alias.",
					"the alias of a join renames the columns of the table to split by"));
		search.joins = lappend(list_copy(search.joins), join);
		search_side(search, join->larg,
					join->jointype == JOIN_RIGHT ||
						join->jointype == JOIN_FULL);
		search_side(search, join->rarg,
					join->jointype == JOIN_LEFT || join->jointype == JOIN_FULL);
	}
}

static bool
merge_can_insert(const MergeStmt *merge)
{
	ListCell *cell;

	foreach (cell, merge->mergeWhenClauses)
		if (lfirst_node(MergeWhenClause, cell)->commandType == CMD_INSERT)
			return true;
	return false;
}

static void
search_query(Search search, Node *query)
{
	SelectStmt *select = (SelectStmt *) query;
	Clauses clauses;
	ListCell *cell;

	clauses_of(query, &clauses);
	search.query = query;

	if (IsA(query, InsertStmt))
	{
		/* Only the statement itself: a row cannot be followed through one. */
		if (search.levels == NIL && ((InsertStmt *) query)->selectStmt)
			search_query(search, ((InsertStmt *) query)->selectStmt);
	}
	else if (IsA(query, UpdateStmt) || IsA(query, DeleteStmt))
		search_name(search, clauses.target);
	else if (IsA(query, SelectStmt) && select->op != SETOP_NONE)
	{
		search_obstruct(
			&search,
			refuse(
				"Split a statement for each of the queries, if that gives the same rows.",
				"the statement has a UNION, INTERSECT or EXCEPT"));
		search_query(search, (Node *) select->larg);
		search_query(search, (Node *) select->rarg);
	}
	else
	{
		foreach (cell, clauses.from)
			search_item(search, lfirst(cell));
		if (IsA(query, MergeStmt) && !merge_can_insert((MergeStmt *) query))
			search_name(search, clauses.target);
	}
}

/* Those without an obstacle come first, and of those the larger tables. */
static int
compare_paths(const ListCell *a, const ListCell *b)
{
	const Path *left = lfirst(a);
	const Path *right = lfirst(b);
	double left_size = rel_table(left->table->rel)->bytes;
	double right_size = rel_table(right->table->rel)->bytes;

	if (!left->obstacle != !right->obstacle)
		return left->obstacle ? 1 : -1;
	if (left_size != right_size)
		return left_size < right_size ? 1 : -1;
	return left->table->name->location - right->table->name->location;
}

List *
paths_find(const Survey *survey)
{
	List *paths = NIL;

	search_query((Search){.survey = survey, .paths = &paths},
				 survey->statement);
	list_sort(paths, compare_paths);
	return paths;
}
