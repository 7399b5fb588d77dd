/*
 * indexes.c
 *		The keys and indexes that a new target gets from its source.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "parser/parser.h"
#include "utils/builtins.h"

#include "engine/tokens.h"
#include "kinds/copy/target.h"

/* The text comes from another server, and will be run here. */
static void
require_sole(const char *sql, NodeTag tag)
{
	List *statements = raw_parser(sql, RAW_PARSE_DEFAULT);
	Node *statement = linitial_node(RawStmt, statements)->stmt;

	if (list_length(statements) != 1 || nodeTag(statement) != tag ||
		linitial_node(RawStmt, statements)->stmt_len > 0 ||
		(tag == T_AlterTableStmt &&
		 list_length(((AlterTableStmt *) statement)->cmds) != 1))
		elog(ERROR, "unexpected definition of an index: %s", sql);
}

static char *
definition_from_using(const char *definition)
{
	int count;
	const Token *token = tokens_scan(definition, &count);

	while (token->symbol != ';' && !token_is(token, "using"))
		token++;
	require_sole(psprintf("CREATE INDEX ON t %s", definition + token->offset),
				 T_IndexStmt);
	return pstrdup(definition + token->offset);
}

/* orders_pkey of orders becomes archive_pkey of archive. */
static char *
name_for_target(const Draft *draft, char *name)
{
	size_t length = strlen(draft->source->relname);

	if (strncmp(name, draft->source->relname, length) == 0 &&
		name[length] == '_')
		return psprintf("%s%s", draft->transfer->name, name + length);
	return name;
}

/* A row of the query below.  What is unique in a parent need not be with its children. */
static void
draft_add_index(Draft *draft, char **row)
{
	bool binding = draft->source->kind != RELKIND_RELATION ||
				   list_length(draft->source->leaves) == 1;
	const char *type = binding && row[4] ? row[4] : "";
	IndexPlan *index = palloc0(sizeof(IndexPlan));
	ListCell *cell;

	foreach (cell, strings_parse(row[8]))
		if (!lfirst(cell) ||
			!column_named(draft->columns, quote_identifier(lfirst(cell))))
			return;

	index->name = name_for_target(draft, row[1]);
	index->unique = binding && is_true(row[3]);
	index->timing = is_true(row[6])	  ? "INITIALLY DEFERRED"
					: is_true(row[5]) ? "DEFERRABLE"
									  : "";
	if (type[0] && row[7])
	{
		require_sole(psprintf("ALTER TABLE t ADD CONSTRAINT c %s", row[7]),
					 T_AlterTableStmt);
		index->constraint = row[7];
	}
	else
	{
		index->definition = definition_from_using(row[2]);
		index->constraint = type[0] == 'p'	 ? "PRIMARY KEY"
							: type[0] == 'u' ? "UNIQUE"
											 : nullptr;
	}
	draft->transfer->indexes = lappend(draft->transfer->indexes, index);
}

/* An index on a column that is not copied is left out. */
void
indexes_plan(const Site *source, List *drafts)
{
	List *creating = NIL;
	List *oids = NIL;
	List *rows;
	ListCell *cell;

	foreach (cell, drafts)
		if (((Draft *) lfirst(cell))->transfer->creates)
		{
			creating = lappend(creating, lfirst(cell));
			oids = lappend(oids, ((Draft *) lfirst(cell))->source->oid);
		}
	if (creating == NIL)
		return;

	rows = site_catalog(
		source,
		"SELECT n, relname, pg_get_indexdef(indexrelid), indisunique, contype, condeferrable, condeferred,"
		"  CASE WHEN indisexclusion THEN pg_get_constraintdef(k.oid) END,"
		"  ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND (attnum = ANY (indkey) OR attnum IN ("
		"    SELECT refobjsubid FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND refobjid = indrelid))) "
		"FROM unnest(%s) WITH ORDINALITY AS given (name, n) JOIN pg_index ON indrelid = name::oid AND indisvalid"
		"  JOIN pg_class c ON c.oid = indexrelid"
		"  LEFT JOIN pg_constraint k ON conrelid = indrelid AND conindid = indexrelid AND contype <> 'f' "
		"ORDER BY n, indexrelid",
		strings_literal(oids));
	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		int64 n = as_number(row[0]);

		if (n >= 1 && n <= list_length(creating) && row[1] && row[2])
			draft_add_index(list_nth(creating, (int) n - 1), row);
	}
}
