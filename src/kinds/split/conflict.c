/*
 * conflict.c
 *		Making sure that no two ranges meet at one row of the target.
 *
 * An ON CONFLICT or a MERGE looks at rows that other ranges may have written.  That
 * is harmless if it finds them by columns that hold the key, before and after.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "engine/site.h"
#include "kinds/split/analysis.h"
#include "ranges/syntax.h"

#define HINT_MATCH                                                                \
	"Pass as \"key\" the source column that the rows are matched by.  If no two " \
	"source rows can meet, say so with independent => true."

static bool
is_integer(const Attribute *column)
{
	return strings_contain(list_make3("smallint", "integer", "bigint"),
						   column->type);
}

static bool
is_string(const Attribute *column)
{
	return strings_contain(list_make2("text", "character varying"),
						   column->type);
}

/*
 * Do different values of the one stay different in the other?  An integer or a string
 * that does not fit is an error, and not a collision.
 */
static bool
keeps_apart(const Attribute *from, const Attribute *to)
{
	return strcmp(from->signature, to->signature) == 0 ||
		   (is_integer(from) && is_integer(to)) ||
		   (is_string(from) && is_string(to) &&
			strcmp(strrchr(from->signature, ' '),
				   strrchr(to->signature, ' ')) == 0);
}

/* The position of a column among those that an INSERT fills, or -1. */
static int
insert_position(const Rel *target, List *columns, const char *name)
{
	List *names = assigned_columns(columns);

	for (int i = 0; columns == NIL && i < list_length(target->attributes); i++)
		names = lappend(names,
						((Attribute *) list_nth(target->attributes, i))->name);
	for (int i = 0; i < list_length(names); i++)
		if (strcmp(list_nth(names, i), name) == 0)
			return columns && list_nth_node(ResTarget, columns, i)->indirection
					   ? -1
					   : i;
	return -1;
}

/* Does the SET item give a column that rows are matched by the value it matched? */
static bool
assigns_match(const Analysis *analysis, const ResTarget *item, List *columns)
{
	int key;

	if (IsA(analysis->survey->statement, InsertStmt))
		return strings_contain(columns, item->name) &&
			   assigns_from(item, "excluded");
	key = scope_key(&analysis->trace.top, assigned_source(item));
	return key != NOT_KEY && strcmp(list_nth(columns, key), item->name) == 0;
}

/* The target's columns hold the key.  Do they when the statement is done? */
static Refusal *
check_match_stays(Analysis *analysis, const Reference *target, List *columns)
{
	List *changes = NIL;
	List *changed;
	ListCell *cell;

	foreach (cell, target_changes(target))
		if (!assigns_match(analysis, lfirst(cell), columns))
			changes = lappend(changes, lfirst(cell));
	changed = columns_changed(target->rel, changes);

	foreach (cell, columns)
	{
		const Attribute *column =
			attribute_in_table(target->rel,
							   rel_attribute(target->rel, lfirst(cell)));

		if (!column || strings_contain(changed, column->name))
			return refuse(HINT_INDEPENDENT,
						  "it changes column \"%s\", which it matches rows by",
						  (char *) lfirst(cell));
	}
	return check_key_triggers(analysis, target, columns);
}

/* For each column of the key, one of these that the INSERT fills with it; or NIL. */
static List *
arbiter_key(const Analysis *analysis, const Rel *target, List *arbiter)
{
	InsertStmt *insert = castNode(InsertStmt, analysis->survey->statement);
	List *columns = NIL;
	ListCell *cell;

	for (int key = 0; key < list_length(analysis->key->attributes); key++)
		foreach (cell, arbiter)
			if (list_length(columns) == key &&
				outputs_key_at(&analysis->trace.result,
							   insert_position(target, insert->cols,
											   lfirst(cell))) == key &&
				keeps_apart(key_attribute(analysis->key, key),
							rel_attribute(target, lfirst(cell))))
				columns = lappend(columns, lfirst(cell));
	return list_length(columns) == list_length(analysis->key->attributes)
			   ? columns
			   : NIL;
}

/* For each index that can decide a conflict, the names of its plain columns. */
static List *
arbiters_of(const Rel *target, const InferClause *infer)
{
	List *arbiters = NIL;
	List *names = NIL;
	ListCell *cell;

	if (infer && !infer->conname)
	{
		foreach (cell, infer->indexElems)
			if (lfirst_node(IndexElem, cell)->name &&
				!lfirst_node(IndexElem, cell)->collation)
				names = lappend(names, lfirst_node(IndexElem, cell)->name);
		foreach (cell, rel_table(target)->indexes)
			if (((RelIndex *) lfirst(cell))->exclusion &&
				strings_overlap(((RelIndex *) lfirst(cell))->columns, names))
				return list_make1(NIL);
		return list_make1(names);
	}

	/* Under a view they may go by other names. */
	foreach (cell, rel_table(target)->indexes)
	{
		RelIndex *index = lfirst(cell);

		if (index->unique &&
			(!infer || strcmp(index->name, infer->conname) == 0))
			arbiters = lappend(arbiters, target->base || index->exclusion
											 ? NIL
											 : index->columns);
	}
	return arbiters;
}

/* A unique index on a column that only a sequence fills decides nothing. */
static bool
arbiter_is_idle(const Analysis *analysis, const Rel *target, List *arbiter)
{
	InsertStmt *insert = castNode(InsertStmt, analysis->survey->statement);

	/* The parser lets a system column or a whole row pass. */
	const Attribute *column = list_length(arbiter) == 1
								  ? rel_attribute(target, linitial(arbiter))
								  : nullptr;

	return column && column->draws_number && insert->cols &&
		   !strings_contain(assigned_columns(insert->cols), column->name);
}

static Refusal *
check_on_conflict(Analysis *analysis, const InsertStmt *insert)
{
	const Reference *target =
		survey_reference(analysis->survey, insert->relation);
	Refusal *refusal = nullptr;
	ListCell *cell;

	foreach (cell, arbiters_of(target->rel, insert->onConflictClause->infer))
	{
		List *columns = arbiter_key(analysis, target->rel, lfirst(cell));

		if (refusal || arbiter_is_idle(analysis, target->rel, lfirst(cell)))
			continue;
		if (columns == NIL)
			return refuse(
				HINT_MATCH,
				"its ON CONFLICT is not on the key (%s), so rows of different ranges could conflict",
				strings_join(key_names(analysis->key), ", "));
		refusal = check_match_stays(analysis, target, columns);
	}
	return refusal;
}

/* The target's column, if this side of an equality is one. */
static const Attribute *
target_column(const Reference *target, const Node *side)
{
	const Attribute *column = rel_attribute(target->rel, column_name(side));

	if (column && column_qualifier(side) &&
		strcmp(column_qualifier(side), range_alias(target->name)) != 0)
		return nullptr;
	return column;
}

/* The target's column that ON equates with a column of the key, or NULL. */
static const Attribute *
merge_match(const Analysis *analysis, const Reference *target, int key)
{
	ListCell *cell;

	foreach (cell,
			 conjuncts(castNode(MergeStmt, target->writer)->joinCondition))
	{
		Node *sides[2];

		if (!is_equality(lfirst(cell), &sides[0], &sides[1]))
			continue;
		for (int i = 0; i < 2; i++)
		{
			const Attribute *column = target_column(target, sides[i]);

			if (column &&
				scope_key(&analysis->trace.top, sides[1 - i]) == key &&
				keeps_apart(key_attribute(analysis->key, key), column))
				return column;
		}
	}
	return nullptr;
}

static bool
merge_inserts_key(const Analysis *analysis, const Reference *target,
				  const Attribute *column, int key)
{
	ListCell *cell;

	foreach (cell, castNode(MergeStmt, target->writer)->mergeWhenClauses)
	{
		MergeWhenClause *when = lfirst(cell);
		int position =
			when->commandType == CMD_INSERT
				? insert_position(target->rel, when->targetList, column->name)
				: -1;

		if (when->commandType == CMD_INSERT &&
			(position < 0 || position >= list_length(when->values) ||
			 scope_key(&analysis->trace.top,
					   list_nth(when->values, position)) != key))
			return false;
	}
	return true;
}

static Refusal *
check_merge(Analysis *analysis, const MergeStmt *merge)
{
	const Reference *target =
		survey_reference(analysis->survey, merge->relation);
	List *columns = NIL;

	if (analysis->path->table == target)
		return nullptr;

	for (int key = 0; key < list_length(analysis->key->attributes); key++)
	{
		const Attribute *column = merge_match(analysis, target, key);

		if (!column)
			return refuse(
				HINT_MATCH,
				"its ON does not match rows by the key (%s), so different ranges could meet at one row",
				strings_join(key_names(analysis->key), ", "));
		if (!merge_inserts_key(analysis, target, column, key))
			return refuse(
				HINT_INDEPENDENT,
				"it inserts something other than the key into column \"%s\", which it matches rows by",
				column->name);
		columns = lappend(columns, column->name);
	}
	return check_match_stays(analysis, target, columns);
}

/* Is it like SET position = position - 1, with values that are that close? */
static bool
shifts_onto_others(const Rel *rel, const ResTarget *target)
{
	A_Expr *sum = (A_Expr *) target->val;
	A_Const *step = IsA(sum, A_Expr) ? (A_Const *) sum->rexpr : nullptr;
	const Attribute *column = rel_attribute(rel, target->name);
	const char *name = quote_identifier(target->name);

	if (!step || !IsA(step, A_Const) || !IsA(&step->val, Integer) ||
		!column_name(sum->lexpr) ||
		strcmp(column_name(sum->lexpr), target->name) != 0 ||
		(strcmp(strVal(llast(sum->name)), "+") != 0 &&
		 strcmp(strVal(llast(sum->name)), "-") != 0))
		return false;
	if (!is_integer(column) || !attribute_leads_index(rel, column))
		return true;
	return is_true(first_row(
		site_catalog(current_site,
					 "SELECT max(%s)::numeric - min(%s) >= abs(%d) FROM %s",
					 name, name, intVal(&step->val), rel->name))[0]);
}

/* Then rows that could collide are in one range. */
static bool
index_has_key(const Analysis *analysis, const Reference *target,
			  const RelIndex *index)
{
	ListCell *cell;

	foreach (cell, analysis->key->attributes)
		if (target != analysis->path->table ||
			!strings_contain(index->columns,
							 attribute_in_table(target->rel, lfirst(cell))
								 ->name))
			return false;
	return true;
}

/* One range may need a unique value that a row of another has yet to give up. */
static Refusal *
check_unique(const Analysis *analysis, const Reference *target)
{
	ListCell *cell;
	ListCell *assignment;

	foreach (cell, rel_table(target->rel)->indexes)
		foreach (assignment, target_changes(target))
		{
			RelIndex *index = lfirst(cell);

			if (index->unique &&
				strings_overlap(index->columns,
								columns_changed(target->rel,
												list_make1(
													lfirst(assignment)))) &&
				!index_has_key(analysis, target, index) &&
				(index->deferrable ||
				 shifts_onto_others(target->rel, lfirst(assignment))))
				return refuse(
					HINT_INDEPENDENT,
					"constraint \"%s\" may hold only when all ranges have run",
					index->name);
		}
	return nullptr;
}

Refusal *
check_conflicts(Analysis *analysis)
{
	Node *statement = analysis->survey->statement;
	ListCell *cell;

	foreach (cell, analysis->survey->writes)
	{
		Refusal *refusal = check_unique(analysis, lfirst(cell));

		if (refusal)
			return refusal;
	}

	if (IsA(statement, MergeStmt))
		return check_merge(analysis, (MergeStmt *) statement);
	if (IsA(statement, InsertStmt) &&
		((InsertStmt *) statement)->onConflictClause)
		return check_on_conflict(analysis, (InsertStmt *) statement);
	return nullptr;
}
