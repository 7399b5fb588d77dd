/*
 * analysis.c
 *		Whether a statement can run range by range, and by what.
 *
 * Each table that the rows could be divided by is tried with each of its keys.
 * The first pair that passes every check is taken; if none does, the objection to
 * the likeliest is reported.  README.md, beside this file, has the reasoning.
 */
#include "postgres.h"

#include "catalog/pg_class.h"

#include "compat.h"
#include "engine/site.h"
#include "kinds/split/analysis.h"
#include "ranges/syntax.h"

/* A statement inside WITH runs once, unless the ranges are its own.  A MERGE's never are. */
static Refusal *
check_side_writes(const Analysis *analysis)
{
	ListCell *cell;

	foreach (cell, analysis->survey->writes)
	{
		Reference *target = lfirst(cell);

		if (target->writer != analysis->survey->statement &&
			(target != analysis->path->table || IsA(target->writer, MergeStmt)))
			return refuse(
				"Run that part as a statement of its own.",
				"the WITH query that writes to %s would run again for each range",
				target->rel->name);
	}
	return nullptr;
}

static Refusal *
check_parts(const Analysis *analysis)
{
	const Reference *table = analysis->path->table;
	ListCell *cell;

	foreach (cell, analysis->survey->parts)
	{
		Part *part = lfirst(cell);

		/* A range is cut out of a view that is not simple after it has run. */
		bool per_row = path_includes(analysis->path, part->node) &&
					   (part->node != (Node *) table->name || table->rel->base);

		if (part->unstable && !per_row && !part_is_correlated(part))
			return refuse(
				"Compute it beforehand, or mark the function STABLE if it is.",
				"a subquery or other part that is evaluated once %s, so each range could see another result",
				part->unstable);
	}
	return nullptr;
}

static Refusal *
check_key_stays(Analysis *analysis)
{
	const Reference *table = analysis->path->table;
	List *changed;
	ListCell *cell;

	if (!table->writer || statement_assignments(table->writer) == NIL)
		return nullptr;
	changed = columns_changed(table->rel, target_changes(table));

	foreach (cell, analysis->key->attributes)
	{
		const Attribute *column = attribute_in_table(table->rel, lfirst(cell));

		if (!column || strings_contain(changed, column->name))
			return refuse(
				"Pass as \"key\" a column that the statement leaves as it is.",
				"it changes key column \"%s\", so rows would move between ranges",
				((Attribute *) lfirst(cell))->name);
	}
	return check_key_triggers(analysis, table, key_names(analysis->key));
}

/* With ORDER BY, which row draws which number is part of the result. */
static Refusal *
check_numbering(const Analysis *analysis)
{
	InsertStmt *insert = (InsertStmt *) analysis->survey->statement;
	bool draws = analysis->survey->draws_number;
	const Rel *target;
	ListCell *cell;

	if (!IsA(insert, InsertStmt) || !analysis->trace.ordered)
		return nullptr;

	target = survey_reference(analysis->survey, insert->relation)->rel;
	foreach (cell, target->attributes)
	{
		const Attribute *column = attribute_in_table(target, lfirst(cell));
		bool given = insert->cols
						 ? strings_contain(assigned_columns(insert->cols),
										   ((Attribute *) lfirst(cell))->name)
						 : foreach_current_index(cell) <
							   list_length(analysis->trace.result.columns);

		draws |= column && column->draws_number &&
				 (!given || insert->override == OVERRIDING_USER_VALUE);
	}
	if (!draws)
		return nullptr;
	return refuse(
		"Leave out ORDER BY, if any numbering will do.",
		"its ORDER BY decides which row draws which number from a sequence");
}

/* Is this ColumnRef in the split table's own statement certainly the table's? */
static bool
is_column_of_table(const Analysis *analysis, const Node *column)
{
	const Reference *table = analysis->path->table;
	ListCell *cell;

	foreach (cell, analysis->survey->parts)
	{
		Part *part = lfirst(cell);

		if (list_member_ptr(part->uses, column) &&
			!path_includes(analysis->path, part->node) &&
			!part_borrows(part, column))
			return false;
	}
	if (column_qualifier(column))
		return strcmp(column_qualifier(column), range_alias(table->name)) == 0;
	return !column_name(column) ||
		   rel_attribute(table->rel, column_name(column));
}

/* A statement that reads none of its target's columns escapes the policies for SELECT. */
static Refusal *
check_policies(const Analysis *analysis)
{
	const Reference *table = analysis->path->table;
	const Rel *secured = rel_table(table->rel);
	ListCell *cell;

	if (!table->writer || secured->policies == NIL)
		return nullptr;
	foreach (cell, columns_in(table->writer))
		if (is_column_of_table(analysis, lfirst(cell)))
			return nullptr;
	if (!site_catalog(
			current_site,
			"SELECT FROM pg_policy WHERE polrelid = %u AND polcmd <> '*'",
			secured->oid))
		return nullptr;
	return refuse(
		"If the rows that the role can see are all that is meant, add a WHERE that names a column.",
		"a range's condition would bring the SELECT policies of %s into force",
		secured->name);
}

static Refusal *
check_choice(Analysis *analysis)
{
	Refusal *refusal = analysis->path->obstacle;

	analysis->guarded = NIL;
	if (!refusal)
		refusal = check_side_writes(analysis);
	if (!refusal)
		refusal = trace_key(analysis->path, analysis->key, &analysis->trace);
	if (!refusal)
		refusal = check_parts(analysis);
	if (!refusal)
		refusal = check_key_stays(analysis);
	if (!refusal)
		refusal = check_numbering(analysis);
	if (!refusal)
		refusal = check_policies(analysis);
	if (!refusal && !analysis->independent)
		refusal = check_conflicts(analysis);
	return refusal;
}

/* An INSERT changes none of the rows that it reads, so those need no key. */
static Refusal *
choose_blocks(Analysis *analysis, const Rel *relation, Refusal *keyless)
{
	Refusal *first = nullptr;
	ListCell *cell;

	if (!IsA(analysis->survey->statement, InsertStmt) ||
		list_length(analysis->survey->writes) > 1)
		return keyless;
	foreach (cell, paths_find(analysis->survey))
	{
		const Rel *rel = ((Path *) lfirst(cell))->table->rel;
		Refusal *refusal;

		analysis->path = lfirst(cell);
		if ((relation && relation->oid != rel->oid) ||
			!(analysis->key = key_of_blocks(rel)))
			continue;
		if ((refusal = check_choice(analysis)) == nullptr)
			return nullptr;
		first = first ? first : refusal;
	}
	return first ? first : keyless;
}

static Refusal *
choose(Analysis *analysis, const Rel *relation, const char *key)
{
	const Rel *likeliest = nullptr;
	Refusal *first = nullptr;
	ListCell *path;
	ListCell *cell;

	foreach (path, paths_find(analysis->survey))
	{
		const Rel *rel = ((Path *) lfirst(path))->table->rel;

		if (relation && relation->oid != rel->oid)
			continue;
		likeliest = likeliest ? likeliest : rel;
		analysis->path = lfirst(path);
		foreach (cell, key_candidates(rel, key))
		{
			Refusal *refusal;

			analysis->key = lfirst(cell);
			if ((refusal = check_choice(analysis)) == nullptr)
				return nullptr;
			first = first ? first : refusal;
		}
	}

	if (first)
		return first;

	if (!likeliest && relation)
		return refuse(
			"An UPDATE or DELETE is split by its target, anything else by a table in its FROM or USING.",
			"its rows do not come from %s", relation->name);
	if (!likeliest)
		return refuse(
			"fanout.for_each runs a statement for each row of any query.",
			"its rows do not come from a table");
	if (key)
		refuse_unknown_key(likeliest, key);
	return choose_blocks(analysis, relation, refuse_keyless(likeliest));
}

static bool
merges_unmatched_targets(const Node *statement)
{
	ListCell *cell;

	foreach (cell, IsA(statement, MergeStmt)
					   ? ((MergeStmt *) statement)->mergeWhenClauses
					   : NIL)
		if (is_not_matched_by_source(lfirst_node(MergeWhenClause, cell)))
			return true;
	return false;
}

/* "relation" and "key" may be NULL. */
Refusal *
analyze(Analysis *analysis, const Rel *relation, const char *key)
{
	Node *statement = parse_sql(analysis->text);
	Refusal *refusal;
	Clauses clauses;

	if (!clauses_of(statement, &clauses) || !clauses.target)
		return refuse(HINT_RANGE_FORM,
					  "it is not an UPDATE, DELETE, MERGE or INSERT");
	if (clauses.where && IsA(clauses.where, CurrentOfExpr))
		return refuse(nullptr, "it has WHERE CURRENT OF");
	if (merges_unmatched_targets(statement))
		return refuse(
			"Split an UPDATE or DELETE with NOT EXISTS for those rows, and the MERGE without that clause.",
			"its WHEN NOT MATCHED BY SOURCE would take in the rows of all other ranges");

	analysis->survey = survey_statement(statement);
	refusal = check_effects(analysis);
	return refusal ? refusal : choose(analysis, relation, key);
}
