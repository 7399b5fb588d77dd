/*
 * hidden.c
 *		Reading the code that a statement could run on another server.
 *
 * watch.c catches a function or trigger that uses the statement's tables while it
 * does so.  No hook of ours runs there, so we read the sources instead: of each
 * function that a text names, and of whatever a table or view that it names could
 * set off.  This goes by words, and so errs towards refusing.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "engine/tokens.h"
#include "kinds/split/remote.h"

/* Names that have come up, and how many of them have been looked up. */
typedef struct Names
{
	List *all;
	int done;
} Names;

typedef struct Search
{
	/* Names of tables, without schema or quotes */
	List *written;
	List *read;
	List *side_read; /* by functions that see the statement's snapshot */

	Names functions;
	Names relations; /* named by the statement, its views and its policies */
	Names inner;	 /* named by functions */
	Names side_written;
	List *texts;
	Refusal *refusal;
} Search;

/* What a text belongs to */
typedef struct Source
{
	const char *function; /* NULL: the statement's own views and so on */
	bool stable;
} Source;

/* Built-in or common, and they run queries that are given as values. */
static const char *const query_runners[] = {"cursor_to_xml", "database_to_xml",
											"dblink",		 "query_to_xml",
											"schema_to_xml", "table_to_xml",
											"ts_rewrite",	 "ts_stat"};

static List *
bare_names(const List *tables)
{
	List *names = NIL;
	ListCell *cell;

	foreach (cell, tables)
		names = lappend(names, strVal(llast(textToQualifiedNameList(
								   cstring_to_text(lfirst(cell))))));
	return names;
}

static void
search_object(Search *search, const char *function, const char *what)
{
	if (!search->refusal)
		search->refusal =
			refuse(HINT_INDEPENDENT,
				   "%s %s, which cannot be watched on another server",
				   function ? psprintf("function \"%s\"", function) : "it",
				   what);
}

/* Is this name what a statement writes to? */
static bool
is_written(const Token *name, const Token *first)
{
	const Token *before = name - 1;

	while (before > first + 1 &&
		   (before->symbol == '.' || token_is(before, "only") ||
			token_is(before, "table")))
		before -= before->symbol == '.' ? 2 : 1;
	if (before <= first)
		return false;
	return token_is(before, "truncate") ||
		   (token_is(before, "update") && !token_is(&before[-1], "for") &&
			!token_is(&before[-1], "do")) ||
		   (token_is(before, "from") && token_is(&before[-1], "delete")) ||
		   (token_is(before, "into") && (token_is(&before[-1], "insert") ||
										 token_is(&before[-1], "merge")));
}

/* Not a qualifier, a type's model or a field of a trigger's row. */
static bool
may_be_table(const Token *name, const Token *first)
{
	return name[1].symbol != '.' && name[1].symbol != '%' &&
		   !(name - first >= 2 && name[-1].symbol == '.' &&
			 (token_is(&name[-2], "new") || token_is(&name[-2], "old")));
}

static void
search_table(Search *search, const Source *source, char *name, bool written)
{
	if (strings_contain(search->written, name))
		search_object(
			search, source->function,
			psprintf("names \"%s\", a table that the statement changes", name));
	if (written)
		search->side_written.all = strings_add(search->side_written.all, name);
	else if (source->stable)
		search->side_read = strings_add(search->side_read, name);
	search->inner.all = strings_add(search->inner.all, name);
}

static void
search_text(Search *search, const Source *source, const char *text)
{
	int count;
	const Token *tokens =
		tokens_scan(psprintf(";;%s", text), &count); /* room to look back */

	search->texts = lappend(search->texts, pstrdup(text));
	for (const Token *token = tokens; token < tokens + count - 1; token++)
	{
		char *word = pstrdup(token_word(token));
		bool written =
			source->function && token > tokens && is_written(token, tokens);

		if (!word[0] || token_is(token, "only") || token_is(token, "table"))
			continue;
		if (token[1].symbol == '(' ||
			(token > tokens && token[-1].symbol == '.'))
			search->functions.all = strings_add(search->functions.all, word);
		for (size_t i = 0;
			 token[1].symbol == '(' && i < lengthof(query_runners); i++)
			if (strncmp(word, query_runners[i], strlen(query_runners[i])) == 0)
				search_object(search, source->function,
							  psprintf("calls %s", word));

		if (!source->function)
			search->relations.all = strings_add(search->relations.all, word);
		else if (token_is(token, "execute"))
			search_object(search, source->function, "uses EXECUTE");
		else if (may_be_table(token, tokens) &&
				 (written || token[1].symbol != '('))
			search_table(search, source, word, written);
	}
}

/* As an SQL array; or NULL, if none are new. */
static char *
names_take(Names *names)
{
	List *fresh = list_copy_tail(names->all, names->done);

	names->done = list_length(names->all);
	return fresh ? strings_literal(fresh) : nullptr;
}

static void
search_rows(Search *search, const List *rows, bool inner)
{
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);

		if (row[0] && row[1])
			search_text(search,
						&(Source){inner ? psprintf("using %s", row[0])
										: nullptr,
								  true},
						row[1]);
	}
}

static void
search_functions(Search *search, const char *names)
{
	List *rows = site_catalog(
		current_site,
		"SELECT proname, provolatile <> 'v', lanname, CASE"
		"  WHEN prokind = 'a' THEN (SELECT concat_ws('() ', aggtransfn, aggfinalfn, aggmtransfn, aggminvtransfn, aggmfinalfn, '')"
		"                           FROM pg_aggregate WHERE aggfnoid = p.oid)"
		"  WHEN lanname IN ('c', 'internal') THEN ''"
		"  WHEN lanname IN ('sql', 'plpgsql') THEN coalesce(pg_get_function_sqlbody(p.oid), prosrc) END"
		"  || E'\\n' || coalesce(pg_get_expr(proargdefaults, 0), '') "
		"FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid >= 16384 AND proname = ANY (%s)",
		names);
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);

		if (row[3])
			search_text(search, &(Source){row[0], is_true(row[1])}, row[3]);
		else
			search_object(search, row[0], psprintf("is written in %s", row[2]));
	}
}

/* What reading these could run, or using them as types. */
static void
search_relations(Search *search, const char *names, bool inner)
{
	search_rows(
		search,
		site_catalog(
			current_site,
			"SELECT relname, e FROM pg_class c, LATERAL (SELECT pg_get_viewdef(c.oid) WHERE relkind = 'v' UNION ALL"
			"  SELECT concat_ws(' ', pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)) FROM pg_policy"
			"  WHERE polrelid = c.oid AND row_security_active(c.oid) UNION ALL"
			"  SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = c.oid AND relkind = 'c' UNION ALL"
			"  SELECT quote_ident(relname) FROM pg_inherits JOIN pg_class k ON k.oid = inhrelid WHERE inhparent = c.oid) t (e) "
			"WHERE c.oid >= 16384 AND relname = ANY (%s) UNION ALL "
			"SELECT typname, e FROM pg_type d, LATERAL (VALUES (typbasetype::regtype::text), (pg_get_expr(typdefaultbin, 0)) UNION ALL"
			"  SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = d.oid) t (e) "
			"WHERE typtype = 'd' AND typname = ANY (%s)",
			names, names),
		inner);
}

/* What writing to these could run, for any of these events. */
static void
search_targets(Search *search, const char *names, int events, bool inner)
{
	search_rows(
		search,
		site_catalog(
			current_site,
			"SELECT relname, e FROM pg_class c, LATERAL ("
			"  SELECT tgfoid::regproc || '() ' || pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal"
			"    AND tgenabled <> 'D' AND tgtype & %d <> 0 UNION ALL"
			"  SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = c.oid UNION ALL"
			"  SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384 UNION ALL"
			"  SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'c' AND conrelid = c.oid) t (e) "
			"WHERE c.oid >= 16384 AND relname = ANY (%s)",
			events, names),
		false);

	/* The analysis has followed the statement's own cascades and rules. */
	if (inner)
		search_rows(
			search,
			site_catalog(
				current_site,
				"SELECT relname, e FROM pg_class c, LATERAL ("
				"  SELECT '; UPDATE ' || conrelid::regclass FROM pg_constraint WHERE confrelid = c.oid"
				"    AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd')) UNION ALL"
				"  SELECT '; UPDATE ' || inhrelid::regclass FROM pg_inherits WHERE inhparent = c.oid UNION ALL"
				"  SELECT '; UPDATE ' || refobjid::regclass FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid"
				"  WHERE ev_class = c.oid AND refclassid = c.tableoid) t (e) "
				"WHERE c.oid >= 16384 AND relname = ANY (%s)",
				names),
			true);
}

/* Casts and operators have no words, so any whose symbol shows counts. */
static void
search_symbols(Search *search, const List *symbols)
{
	ListCell *symbol;
	ListCell *cell;

	foreach (symbol, symbols)
		foreach (cell, search->texts)
		{
			char **row = lfirst(symbol);

			if (row[0] && row[1] && strstr(lfirst(cell), row[0]))
				search->functions.all =
					strings_add(search->functions.all, row[1]);
		}
}

/* Returns false if there was nothing left to look up. */
static bool
search_step(Search *search, const List *symbols)
{
	char *names;

	search_symbols(search, symbols);
	if ((names = names_take(&search->functions)) != nullptr)
		search_functions(search, names);
	else if ((names = names_take(&search->relations)) != nullptr)
		search_relations(search, names, false);
	else if ((names = names_take(&search->inner)) != nullptr)
		search_relations(search, names, true);
	else if ((names = names_take(&search->side_written)) != nullptr)
		search_targets(search, names, TRIGGER_TYPE_EVENT_MASK, true);
	return names != nullptr;
}

/* Sets *side_effects if the code may write to other tables. */
Refusal *
check_hidden(const Analysis *analysis, bool *side_effects)
{
	Search search = {.written = bare_names(analysis->written),
					 .read = bare_names(analysis->read)};
	List *symbols = site_catalog(
		current_site,
		"SELECT symbol, proname FROM (SELECT oprname, oprcode::oid FROM pg_operator UNION ALL SELECT '', castfunc FROM pg_cast) s (symbol, code)"
		"  JOIN pg_proc p ON p.oid = code JOIN pg_language l ON l.oid = prolang WHERE code >= 16384 AND lanname NOT IN ('c', 'internal')");
	List *targets = list_copy(analysis->written);
	int events = 0;
	ListCell *cell;

	foreach (cell, analysis->survey->writes)
	{
		const Reference *target = lfirst(cell);

		/* Views have triggers and defaults of their own. */
		for (const Rel *view = target->rel; view->base; view = view->base)
			targets = lappend(targets, view->name);
		events |= statement_events(target->writer);
	}

	/* A cascade deletes or updates, and a row that changes partition is inserted. */
	if (list_length(analysis->written) > 1 && events != TRIGGER_TYPE_INSERT)
		events = TRIGGER_TYPE_EVENT_MASK;

	search_text(&search, &(Source){}, analysis->text);
	search_targets(&search, strings_literal(bare_names(targets)), events,
				   false);
	while (!search.refusal && search_step(&search, symbols))
		;

	foreach (cell, search.side_written.all)
		if (strings_contain(search.read, lfirst(cell)) ||
			strings_contain(search.side_read, lfirst(cell)))
			search_object(
				&search, nullptr,
				psprintf(
					"depends on \"%s\", to which a function or trigger writes",
					(char *) lfirst(cell)));
	*side_effects = search.side_written.all != NIL;
	return search.refusal;
}
