/*
 * rewrite.c
 *		Making room for a range's condition in the text of a statement.
 *
 * A raw parse tree cannot be turned back into SQL, so the user's text is kept and
 * ours is put between its tokens.  The tree says where a table is named, and the
 * scanner where the clauses around it begin and end.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "engine/tokens.h"
#include "kinds/split/rewrite.h"
#include "ranges/syntax.h"

/* Edits are made from left to right. */
typedef struct Splice
{
	const Analysis *analysis;
	Recipe *recipe;
	char *text;
	const Token *tokens;
	int copied; /* bytes of the text */
	StringInfoData piece;
} Splice;

/* Text may end in a comment, so ours begins on a new line after the last token. */
static void
splice_at(Splice *splice, const Token *token, const char *text)
{
	const char *user = splice->text + splice->copied;
	int length = token->offset - splice->copied;

	appendBinaryStringInfo(&splice->piece, user, length);
	if (length > 0 && token->symbol == ';')
		appendStringInfoChar(&splice->piece, '\n');
	appendStringInfoString(&splice->piece, text);
	splice->copied = token->offset;
}

static void
splice_hole(Splice *splice, List *columns)
{
	Recipe *recipe = splice->recipe;

	recipe->pieces = lappend(recipe->pieces, pstrdup(splice->piece.data));
	recipe->holes = lappend(recipe->holes, strings_format(columns));
	resetStringInfo(&splice->piece);
}

/* Tables of two schemas may go by one name, if neither has an alias. */
static bool
has_namesake(const Survey *survey, const Reference *table)
{
	ListCell *cell;

	foreach (cell, table->rel && !table->name->alias ? survey->references : NIL)
	{
		Reference *other = lfirst(cell);

		if (other->rel && !other->name->alias &&
			other->rel->oid != table->rel->oid &&
			strcmp(other->name->relname, table->name->relname) == 0)
			return true;
	}
	return false;
}

static List *
qualify(const Splice *splice, const RangeVar *name, List *names)
{
	const Survey *survey = splice->analysis->survey;
	const Reference *table = survey_reference(survey, name);
	const char *qualifier = has_namesake(survey, table)
								? table->rel->name
								: quote_identifier(range_alias(name));
	List *columns = NIL;
	ListCell *cell;

	foreach (cell, names)
		columns = lappend(columns, psprintf("%s.%s", qualifier,
											quote_identifier(lfirst(cell))));
	return columns;
}

/* For the key of the table that is split. */
static void
splice_key(Splice *splice)
{
	const Analysis *analysis = splice->analysis;
	List *names = NIL;

	for (int key = 0; key < recipe_width(splice->recipe); key++)
		names =
			lappend(names, analysis->key->blocks
							   ? "ctid"
							   : scope_key_name(&analysis->trace.bottom, key));
	splice_hole(splice, qualify(splice, analysis->path->table->name, names));
}

/* Of the tables that a level names directly, the one that goes by this alias. */
static const Reference *
find_table(const Survey *survey, Node *item, const char *alias)
{
	const Reference *found = nullptr;
	JoinExpr *join = (JoinExpr *) item;

	if (IsA(item, RangeVar) &&
		strcmp(range_alias((RangeVar *) item), alias) == 0)
		return survey_reference(survey, (RangeVar *) item);
	if (IsA(item, JoinExpr) && !join->alias &&
		!(found = find_table(survey, join->larg, alias)))
		found = find_table(survey, join->rarg, alias);
	for (int i = 0; IsA(item, List) && !found && i < list_length((List *) item);
		 i++)
		found = find_table(survey, list_nth((List *) item, i), alias);
	return found;
}

/* Adds the condition for alias.name, if that is a column just like the key's first. */
static void
splice_twin(Splice *splice, const Scope *scope, const char *alias, char *name)
{
	const Analysis *analysis = splice->analysis;
	const Reference *table;
	const Attribute *column;
	Clauses clauses;

	clauses_of(scope->level->query, &clauses);
	table = find_table(analysis->survey,
					   (Node *) (clauses.target ? lcons(clauses.target,
														list_copy(clauses.from))
												: clauses.from),
					   alias);
	if (!table || !table->rel || table == analysis->path->table ||
		range_renames_columns(table->name) ||
		has_namesake(analysis->survey, table))
		return;
	column = rel_attribute(table->rel, name);
	if (!column || strcmp(column->signature,
						  key_attribute(analysis->key, 0)->signature) != 0)
		return;

	appendStringInfoString(&splice->piece, " AND ");
	splice_hole(splice, qualify(splice, table->name, list_make1(name)));
}

/*
 * The planner does not carry a range across a join as it does an equality, and each
 * task might read all of the other table.  So the range is stated for that too.
 */
static void
splice_twins(Splice *splice, const Scope *scope)
{
	List *conditions;
	Clauses clauses;
	ListCell *cell;

	clauses_of(scope->level->query, &clauses);
	conditions = conjuncts(clauses.where);
	foreach (cell,
			 IsA(scope->level->query, MergeStmt) ? NIL : scope->level->joins)
	{
		JoinExpr *join = lfirst(cell);
		Node *other =
			join->larg == scope->level->item ? join->rarg : join->larg;
		char *name = scope_key_name(scope, 0);

		if (join->jointype != JOIN_INNER)
			continue;
		conditions = list_concat(conditions, conjuncts(join->quals));
		if (name && IsA(other, RangeVar) &&
			list_member(join->usingClause, makeString(name)))
			splice_twin(splice, scope, range_alias((RangeVar *) other), name);
	}

	foreach (cell, conditions)
	{
		Node *sides[2];

		for (int i = 0;
			 i < 2 && is_equality(lfirst(cell), &sides[0], &sides[1]); i++)
			if (scope_key(scope, sides[i]) == 0 && column_name(sides[1 - i]) &&
				column_qualifier(sides[1 - i]))
				splice_twin(splice, scope, column_qualifier(sides[1 - i]),
							column_name(sides[1 - i]));
	}
}

static const Token *
token_of(const Splice *splice, const RangeVar *name)
{
	return token_at(splice->tokens, name->location);
}

/* The first token of ONLY (name), ONLY name or name. */
static const Token *
name_start(const Token *name)
{
	if (token_is(&name[-1], "only"))
		return &name[-1];
	return name[-1].symbol == '(' && token_is(&name[-2], "only") ? &name[-2]
																 : name;
}

/* The token after those, or after name *. */
static const Token *
name_end(const Token *name)
{
	return token_after_table(name) + (name_start(name) == name - 2);
}

/* The depth of a SELECT's clauses: its tables may be inside parentheses. */
static int
select_depth(const Token *token)
{
	int depth = token->depth;

	for (;; token--)
	{
		depth = Min(depth, token->depth);
		if (token->depth == depth && token_is(token, "from") &&
			!token_is(&token[-1], "rows") &&
			!(token_is(&token[-1], "distinct") &&
			  (token_is(&token[-2], "is") || token_is(&token[-2], "not"))))
			return depth;
	}
}

/* Does a clause that comes after WHERE begin here, or the query end? */
static bool
follows_where(const Token *token, int depth)
{
	if (token->depth != depth || token->symbol == ';')
		return token->depth <= depth;
	if (token_is(token, "on"))
		return token_is(&token[1], "conflict") &&
			   (token[2].symbol == '(' || token_is(&token[2], "on") ||
				token_is(&token[2], "do"));
	if (token_is(token, "for"))
		return !token_is(&token[-1], "collation");
	if (token_is(token, "group"))
		return token_is(&token[1], "by");
	return token_is(token, "having") || token_is(token, "window") ||
		   token_is(token, "order") || token_is(token, "returning");
}

/* WHERE (theirs) AND ours */
static void
splice_where(Splice *splice, const Scope *scope)
{
	const RangeVar *table = splice->analysis->path->table->name;
	const Token *token = name_start(token_of(splice, table));
	int depth = token->depth;
	bool has_where = false;

	if (token_is(&token[-1], "table"))
	{
		splice_at(splice, &token[-1], "SELECT * FROM ");
		splice->copied = token->offset;
	}
	else if (IsA(scope->level->query, SelectStmt))
		depth = select_depth(token);

	for (; !follows_where(token, depth); token++)
		if (token->depth == depth && token_is(token, "where"))
		{
			splice_at(splice, &token[1], "(");
			has_where = true;
		}
	splice_at(splice, token, has_where ? ") AND " : " WHERE ");
	splice_key(splice);
	splice_twins(splice, scope);
	appendStringInfoChar(&splice->piece, ' ');
}

/* From here on, turns schema.table.column into table.column. */
static void
splice_blank_schema(Splice *splice, const Token *token, const Rel *rel)
{
	for (; token->symbol != ';'; token++)
		if (token[1].symbol == '.' && token[3].symbol == '.' &&
			strcmp(quote_qualified_identifier(token_word(token),
											  token_word(&token[2])),
				   rel->name) == 0)
			memset(splice->text + token->offset, ' ',
				   token[2].offset - token->offset);
}

/*
 * Where WHERE cannot name the table; and for MERGE, in whose ON a condition would
 * make the other ranges' rows NOT MATCHED.
 */
static void
splice_subquery(Splice *splice)
{
	const RangeVar *table = splice->analysis->path->table->name;
	const Token *name = token_of(splice, table);

	splice_at(splice, name_start(name), " (SELECT * FROM ");
	splice_at(splice, name_end(name), " WHERE ");
	splice_hole(splice, splice->recipe->columns);
	appendStringInfo(&splice->piece, ") %s ",
					 table->alias ? "" : quote_identifier(table->relname));
	if (!table->alias)
		splice_blank_schema(splice, name_end(name),
							splice->analysis->path->table->rel);
}

/* ON (theirs) AND ours, for the target */
static void
splice_merge_on(Splice *splice, const MergeStmt *merge)
{
	const Analysis *analysis = splice->analysis;
	const Token *token = token_of(splice, merge->relation);
	const Token *on = token;
	int cases = 0;

	for (; token->depth > 0 || cases > 0 || !token_is(token, "when"); token++)
	{
		if (token->depth > 0)
			continue;
		cases += token_is(token, "case") - token_is(token, "end");
		on = token_is(token, "on") ? token : on;
	}

	splice_at(splice, &on[1], "(");
	splice_at(splice, token, ")");
	if (analysis->path->table->name == merge->relation)
	{
		appendStringInfoString(&splice->piece, " AND ");
		splice_key(splice);
	}
	splice_twins(splice, &analysis->trace.top);
	appendStringInfoChar(&splice->piece, ' ');
}

/* The first token of the list, after RETURNING and any WITH (OLD AS ...). */
static const Token *
returning_start(const Token *returning)
{
	const Token *token = returning + 1;

	if (!token_is(token, "with"))
		return token;
	while (token->symbol != ')')
		token++;
	return token + 1;
}

/* RETURNING ours, theirs */
static void
splice_guard(Splice *splice)
{
	const Analysis *analysis = splice->analysis;
	const Token *token;
	Clauses clauses;

	clauses_of(analysis->survey->statement, &clauses);
	token = token_of(splice, clauses.target);
	while (token->symbol != ';' &&
		   (token->depth > 0 || !token_is(token, "returning") ||
			token_is(&token[-1], "as")))
		token++;

	splice_at(splice, clauses.outputs ? returning_start(token) : token,
			  clauses.outputs ? " " : " RETURNING ");
	splice_hole(splice, qualify(splice, clauses.target, analysis->guarded));
	appendStringInfoString(&splice->piece, clauses.outputs ? ", " : "");
}

/* Fills in the recipe's pieces and holes. */
void
rewrite(const Analysis *analysis, Recipe *recipe)
{
	Node *statement = analysis->survey->statement;
	const Scope *bottom = &analysis->trace.bottom;
	int count;
	Splice splice = {.analysis = analysis,
					 .recipe = recipe,
					 .text = pstrdup(analysis->text),
					 .tokens = tokens_scan(analysis->text, &count)};

	initStringInfo(&splice.piece);
	if (!IsA(bottom->level->query, MergeStmt) && !bottom->level->hidden)
		splice_where(&splice, bottom);
	else if (!analysis->path->table->writer)
		splice_subquery(&splice);

	if (IsA(statement, MergeStmt))
		splice_merge_on(&splice, (MergeStmt *) statement);
	if (analysis->guarded)
		splice_guard(&splice);

	appendStringInfoString(&splice.piece, splice.text + splice.copied);
	recipe->pieces = lappend(recipe->pieces, splice.piece.data);
	recipe->guarded = analysis->guarded != NIL;
}
