/*
 * clock.c
 *		Fixing now() and its kin in the text of a statement.
 *
 * A task here sets its transaction's start time instead.  Another server offers
 * no way to do that.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "engine/tokens.h"
#include "kinds/split/remote.h"

static const char *const keywords[][2] = {
	{"current_timestamp", "timestamptz"},
	{"localtimestamp", "timestamp"},
	{"current_date", "date"},
	{"current_time", "timetz"},
	{"localtime", "time"},
};
static const char *const functions[] = {"now", "statement_timestamp",
										"transaction_timestamp"};
static const char *const literals[] = {"'now'", "'today'", "'tomorrow'",
									   "'yesterday'"};

/* The first token of a call of this built-in function, if this is its name. */
static const Token *
call_start(const Token *token, const Token *first, const char *name)
{
	if (strcmp(token_word(token), name) != 0 || token[1].symbol != '(')
		return nullptr;
	if (token - first < 2 || token[-1].symbol != '.')
		return token;
	return strcmp(token_word(&token[-2]), "pg_catalog") == 0 ? &token[-2]
															 : nullptr;
}

/* As an item of a select list, it must give its column the same name. */
static char *
constant_named(const char *constant, const char *name, const Token *from,
			   const Token *to, const Token *first)
{
	if (from > first &&
		(token_is(&from[-1], "select") || from[-1].symbol == ',') &&
		(token_is(to, "from") || to->symbol == ',' || to->symbol == ')'))
		return psprintf("(SELECT %s AS \"%s\") ", constant, name);
	return psprintf("%s ", constant);
}

/* Not of an xid. */
static bool
is_age_of_time(const Token *open)
{
	const Token *last = open + 1;

	for (; last->depth > open->depth && last->symbol != ';'; last++)
		if (last->symbol == ',' && last->depth == open->depth + 1)
			return false;
	return !strings_contain(list_make3("xmin", "xmax", "xid"),
							token_word(last - 1));
}

/* What to put in place of the tokens from *from up to *to, or NULL. */
static char *
constant_for(const Token *token, const Token *first, const char *text,
			 TimestampTz time, const Token **from, const Token **to)
{
	char *now =
		psprintf("%s::pg_catalog.timestamptz",
				 quote_literal_cstr(
					 JsonEncodeDateTime(nullptr, TimestampTzGetDatum(time),
										TIMESTAMPTZOID, nullptr)));

	for (size_t i = 0; i < lengthof(functions); i++)
		if ((*from = call_start(token, first, functions[i])) != nullptr &&
			token[2].symbol == ')')
		{
			*to = token + 3;
			return constant_named(psprintf("CAST(%s AS pg_catalog.timestamptz)",
										   now),
								  functions[i], *from, *to, first);
		}

	/* That counts from midnight. */
	if (call_start(token, first, "age") && is_age_of_time(token + 1))
	{
		Datum day =
			DirectFunctionCall1(timestamptz_date, TimestampTzGetDatum(time));

		*from = *to = token + 2;
		return psprintf("'%s', ",
						JsonEncodeDateTime(nullptr, day, DATEOID, nullptr));
	}

	for (size_t i = 0; i < lengthof(keywords); i++)
		if (token_is(token, keywords[i][0]) &&
			!(token > first && token_is(&token[-1], "as")))
		{
			*from = token;
			*to = token + (token[1].symbol == '(' ? 4 : 1);
			return constant_named(psprintf("CAST(%s AS pg_catalog.%s%.*s\n)",
										   now, keywords[i][1],
										   (*to)->offset - token[1].offset,
										   text + token[1].offset),
								  keywords[i][0], *from, *to, first);
		}
	return nullptr;
}

/* Changes *text, which is valid SQL. */
Refusal *
clock_fix(char **text, TimestampTz time)
{
	int count;
	const Token *tokens = tokens_scan(*text, &count);
	StringInfoData fixed;
	int copied = 0;

	initStringInfo(&fixed);
	for (const Token *token = tokens; token < tokens + count - 1; token++)
	{
		const Token *from;
		const Token *to;
		char *constant = constant_for(token, tokens, *text, time, &from, &to);

		for (size_t i = 0; i < lengthof(literals); i++)
			if (pg_strncasecmp(*text + token->offset, literals[i],
							   strlen(literals[i])) == 0)
				return refuse(
					"Use now() or current_date.  If it is just text, write it with an E in front.",
					"on another server, %s could mean another time in each range",
					literals[i]);
		if (!constant)
			continue;
		appendBinaryStringInfo(&fixed, *text + copied, from->offset - copied);
		appendStringInfoString(&fixed, constant);
		copied = to->offset;
		token = to - 1;
	}
	appendStringInfoString(&fixed, *text + copied);
	*text = fixed.data;
	return nullptr;
}
