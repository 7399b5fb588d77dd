/*
 * triggers.c
 *		Row triggers that could change the key.
 *
 * The statement itself can return the new rows to be checked, unless it is a MERGE
 * or inside WITH.  Then each trigger must be in PL/pgSQL, and its source must
 * plainly leave the key alone.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_trigger.h"

#include "engine/site.h"
#include "engine/tokens.h"
#include "kinds/split/analysis.h"

constexpr int BEFORE_EACH_ROW = TRIGGER_TYPE_BEFORE | TRIGGER_TYPE_ROW;

/* The words are separated by spaces, with one at each end too. */
static bool
is_among(const Token *token, const char *words)
{
	return strstr(words, psprintf(" %s ", token_word(token))) != nullptr;
}

/* Is it NEW or OLD as a whole, or one of these columns of theirs? */
static bool
names_key(const Token *token, const List *columns)
{
	return is_among(token, " new old ") &&
		   (token[1].symbol != '.' ||
			strings_contain(columns, token_word(&token[2])));
}

/* Could the variable be assigned to here?  The first token is never one. */
static bool
is_target(const Token *variable, const Token *first)
{
	const Token *before = variable - 1;
	const Token *after = variable + 1;

	/* A label may qualify it, and other targets precede it. */
	while (before > first && (before->symbol == '.' || before->symbol == ','))
		before -= Min(2, before - first);
	if (is_among(before, " into strict for foreach diagnostics "))
		return true;

	/* In a CASE expression, THEN and ELSE begin no statement. */
	while (after->symbol == '.' && after[1].symbol != ';')
		after += 2;
	return (before->symbol == ';' ||
			is_among(before, " begin then else loop ")) &&
		   !is_among(after, " when else end ");
}

static bool
source_keeps_key(const char *source, const List *columns)
{
	int count;
	const Token *tokens = tokens_scan(source, &count);
	bool all_targets = false; /* in this statement */

	for (const Token *token = tokens + 1; token < tokens + count - 1; token++)
	{
		all_targets =
			token->symbol != ';' &&
			(all_targets || is_among(token, " call alias diagnostics "));
		if (token_is(token, "return") &&
			!(is_among(&token[1], " new old null ") && token[2].symbol == ';'))
			return false;
		if (names_key(token, columns) &&
			(all_targets || is_target(token, tokens)))
			return false;
	}
	return true;
}

/* These columns of the target hold the key. */
Refusal *
check_key_triggers(Analysis *analysis, const Reference *target, List *columns)
{
	const Rel *table = rel_table(target->rel);
	int events = statement_events(target->writer) & ~TRIGGER_TYPE_DELETE;
	List *names = NIL;
	List *triggers;
	ListCell *cell;

	/* A row that changes partition is inserted. */
	if (table->kind == RELKIND_PARTITIONED_TABLE)
		events |= TRIGGER_TYPE_INSERT;
	triggers = site_catalog(
		current_site,
		"SELECT tgname, CASE WHEN lanname = 'plpgsql' THEN prosrc END "
		"FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid JOIN pg_language l ON l.oid = prolang "
		"WHERE tgrelid = ANY (%s) AND tgenabled <> 'D' AND tgtype & %d = %d AND tgtype & %d <> 0",
		table->family_sql, BEFORE_EACH_ROW, BEFORE_EACH_ROW, events);

	if (target->writer == analysis->survey->statement &&
		!IsA(target->writer, MergeStmt))
	{
		/* A child may generate a column that its parent does not. */
		if (triggers || rel_has_children(table))
			analysis->guarded = columns;
		return nullptr;
	}

	foreach (cell, columns)
	{
		const Attribute *column = rel_attribute(target->rel, lfirst(cell));

		names = lappend(names, attribute_in_table(target->rel, column)->name);
	}
	foreach (cell, triggers)
	{
		char **row = lfirst(cell);

		if (!row[1] || !source_keeps_key(row[1], names))
			return refuse(
				HINT_RANGE_FORM,
				"trigger \"%s\" might change the key, which cannot be checked in this form of statement",
				row[0]);
	}
	return nullptr;
}
