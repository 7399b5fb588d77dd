/*
 * effects.c
 *		What writing to a table sets off: triggers, rules and constraints.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_trigger.h"
#include "nodes/parsenodes.h"
#include "utils/builtins.h"

#include "engine/site.h"
#include "kinds/split/analysis.h"
#include "ranges/syntax.h"

/* One table's part in a statement. */
typedef struct Write
{
	const Rel *rel;
	int events;	   /* TRIGGER_TYPE_INSERT and so on */
	List *changed; /* columns, if it is updated */
} Write;

/* The SET items of an UPDATE, a MERGE or an ON CONFLICT. */
List *
statement_assignments(Node *statement)
{
	List *targets = NIL;
	ListCell *cell;

	if (IsA(statement, UpdateStmt))
		return ((UpdateStmt *) statement)->targetList;
	if (IsA(statement, InsertStmt) &&
		((InsertStmt *) statement)->onConflictClause)
		return ((InsertStmt *) statement)->onConflictClause->targetList;
	if (IsA(statement, MergeStmt))
		foreach (cell, ((MergeStmt *) statement)->mergeWhenClauses)
			if (lfirst_node(MergeWhenClause, cell)->commandType == CMD_UPDATE)
				targets =
					list_concat(targets,
								lfirst_node(MergeWhenClause, cell)->targetList);
	return targets;
}

/* The SET items for a target, without those like SET id = id. */
List *
target_changes(const Reference *target)
{
	List *changes = NIL;
	ListCell *cell;

	foreach (cell, statement_assignments(target->writer))
		if (!assigns_from(lfirst(cell), range_alias(target->name)))
			changes = lappend(changes, lfirst(cell));
	return changes;
}

static int
command_event(CmdType command)
{
	return command == CMD_INSERT   ? TRIGGER_TYPE_INSERT
		   : command == CMD_DELETE ? TRIGGER_TYPE_DELETE
								   : 0;
}

/* TRIGGER_TYPE_INSERT and so on */
int
statement_events(Node *statement)
{
	int events = statement_assignments(statement) ? TRIGGER_TYPE_UPDATE : 0;
	ListCell *cell;

	if (IsA(statement, InsertStmt))
		events |= TRIGGER_TYPE_INSERT;
	if (IsA(statement, DeleteStmt))
		events |= TRIGGER_TYPE_DELETE;
	if (IsA(statement, MergeStmt))
		foreach (cell, ((MergeStmt *) statement)->mergeWhenClauses)
			events |=
				command_event(lfirst_node(MergeWhenClause, cell)->commandType);
	return events;
}

static List *
with_generated(const Rel *table, List *names)
{
	List *all = list_copy(names);
	ListCell *cell;

	foreach (cell, table->attributes)
	{
		Attribute *column = lfirst(cell);

		if (column->generated &&
			strings_overlap(column_names_in(parse_sql(
								psprintf("SELECT %s", column->generated))),
							names))
			all = lappend(all, column->name);
	}
	return all;
}

/* The names of the columns that these SET items change, in the table under rel. */
List *
columns_changed(const Rel *rel, List *assigned)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, assigned_columns(assigned))
	{
		const Attribute *column =
			attribute_in_table(rel, rel_attribute(rel, lfirst(cell)));

		if (column)
			names = lappend(names, column->name);
	}
	return with_generated(rel_table(rel), names);
}

/* Rules, and triggers that are about the statement rather than a row. */
static Refusal *
check_once_only(const Rel *rel, const Write *write)
{
	List *rows = site_catalog(
		current_site,
		"SELECT 'trigger', tgname FROM pg_trigger t "
		"WHERE tgrelid = ANY (%s) AND tgenabled IN ('O', 'A') AND tgtype & %d <> 0"
		"  AND (tgtype & %d = 0 AND tgrelid = %u OR tgoldtable IS NOT NULL OR tgnewtable IS NOT NULL)"
		"  AND (tgtype & %d <> 0 OR tgattr = '' OR EXISTS ("
		"    SELECT FROM pg_attribute WHERE attrelid = tgrelid AND attnum = ANY (tgattr)"
		"      AND attname = ANY (%s))) "
		"UNION ALL "
		"SELECT 'rule', rulename FROM pg_rewrite WHERE ev_class = %u AND ev_enabled IN ('O', 'A')"
		"  AND %d & CASE ev_type WHEN '2' THEN %d WHEN '3' THEN %d WHEN '4' THEN %d END <> 0",
		rel->family_sql, write->events, TRIGGER_TYPE_ROW, rel->oid,
		write->events & ~TRIGGER_TYPE_UPDATE,
		quote_literal_cstr(strings_format(write->changed)), rel->oid,
		write->events, TRIGGER_TYPE_UPDATE, TRIGGER_TYPE_INSERT,
		TRIGGER_TYPE_DELETE);
	char **row = rows ? linitial(rows) : nullptr;

	if (!row)
		return rel->base ? check_once_only(rel->base, write) : nullptr;
	return refuse(
		HINT_RANGE_FORM,
		"%s \"%s\" on %s is due once for the statement, and would fire for each range",
		row[0][0] == 't' ? "statement trigger" : "rule", row[1], rel->name);
}

static Refusal *check_write(Analysis *analysis, const Write *write,
							List *above);

/* A row of the query in check_foreign_keys. */
static Refusal *
check_foreign_key(Analysis *analysis, const Write *write, char **row,
				  List *above)
{
	bool deleted = write->events & TRIGGER_TYPE_DELETE;
	bool rekeyed = strings_overlap(strings_parse(row[5]), write->changed);
	bool circular = strings_contain(above, row[1]);
	bool inserted = (write->events & TRIGGER_TYPE_INSERT) && circular;
	Write next = {};

	if (circular && (deleted || rekeyed || inserted) && !analysis->independent)
		return refuse(
			HINT_INDEPENDENT,
			"foreign key \"%s\" ties rows of %s to each other, across ranges",
			row[0], row[1]);

	if (deleted && row[2][0] == FKCONSTR_ACTION_CASCADE)
		next.events |= TRIGGER_TYPE_DELETE;
	if ((deleted && strchr("nd", row[2][0])) ||
		(rekeyed && strchr("cnd", row[3][0])))
		next.events |= TRIGGER_TYPE_UPDATE;
	if (circular || !next.events)
		return nullptr;

	next.rel = rel_describe(row[6], false);
	if (next.events & TRIGGER_TYPE_UPDATE)
		next.changed = with_generated(next.rel, strings_parse(row[4]));
	return check_write(analysis, &next, above);
}

static Refusal *
check_foreign_keys(Analysis *analysis, const Write *write, List *above)
{
	Refusal *refusal = nullptr;
	List *rows;
	ListCell *cell;

	/* The copies that partitions have are told apart only by their own side. */
	rows = site_catalog(
		current_site,
		"SELECT DISTINCT ON (conrelid, conkey) conname, conrelid::regclass, confdeltype, confupdtype,"
		"  ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)),"
		"  ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)), conrelid AS child "
		"FROM pg_constraint WHERE contype = 'f' AND confrelid = ANY (%s) ORDER BY conrelid, conkey, oid",
		rel_table(write->rel)->family_sql);
	foreach (cell, rows)
		if (!refusal)
			refusal = check_foreign_key(analysis, write, lfirst(cell), above);
	return refusal;
}

/* "above" has the tables whose change leads to this one. */
static Refusal *
check_write(Analysis *analysis, const Write *write, List *above)
{
	const Rel *table = rel_table(write->rel);
	Refusal *refusal = check_once_only(write->rel, write);

	analysis->written = list_concat(analysis->written, table->family);
	return refusal ? refusal
				   : check_foreign_keys(analysis, write,
										list_concat_copy(above, table->family));
}

static Refusal *
check_target(Analysis *analysis, const Reference *target)
{
	Write write = {target->rel, statement_events(target->writer),
				   columns_changed(target->rel,
								   statement_assignments(target->writer))};
	const Rel *table = rel_table(target->rel);

	if (table->query)
		return refuse(HINT_RANGE_FORM,
					  "view %s does not show the rows of one table",
					  table->name);
	if (strings_overlap(table->family, analysis->written) &&
		!analysis->independent)
		return refuse(HINT_INDEPENDENT, "it writes to %s twice", table->name);
	return check_write(analysis, &write, NIL);
}

/* What stands in the way whatever the key.  Notes the tables written and read. */
Refusal *
check_effects(Analysis *analysis)
{
	Refusal *refusal = nullptr;
	ListCell *cell;

	foreach (cell, analysis->survey->writes)
		if (!refusal)
			refusal = check_target(analysis, lfirst(cell));

	foreach (cell, refusal ? NIL : analysis->survey->references)
	{
		Reference *reference = lfirst(cell);

		if (reference->writer || !reference->rel || reference->rel->query)
			continue;
		if (strings_overlap(reference->rel->family, analysis->written) &&
			!analysis->independent)
			return refuse(
				HINT_INDEPENDENT,
				"it reads %s, which it also changes, so a range would see the work of others",
				reference->rel->name);
		analysis->read = list_concat(analysis->read, reference->rel->family);
	}
	return refusal;
}
