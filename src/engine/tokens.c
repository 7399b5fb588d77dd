/*
 * tokens.c
 *		A statement as PostgreSQL's scanner sees it.
 */
#include "postgres.h"

#include <ctype.h>

#include "parser/scanner.h"

#include "engine/tokens.h"

/* The grammar's first tokens, in the order that parser/scanner.h promises. */
constexpr int TOKEN_IDENT = 258;
constexpr int TOKEN_PARAM = 267;

Token *
tokens_scan(const char *text, int *count)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner =
		scanner_init(text, &extra, &ScanKeywords, ScanKeywordTokens);
	int size = 64;
	Token *tokens = palloc(size * sizeof(Token));
	int depth = 0;
	int code;

	extra.escape_string_warning = false;
	*count = 0;
	do
	{
		core_YYSTYPE value;
		YYLTYPE location;
		Token *token;
		bool is_label;

		code = core_yylex(&value, &location, scanner);
		if (*count == size)
			tokens = repalloc_huge(tokens, (size *= 2) * sizeof(Token));
		token = &tokens[(*count)++];
		is_label = token > tokens && token[-1].symbol == '.';

		depth -= code == ')' || code == ']';
		*token = (Token){.offset = code ? location : (int) strlen(text),
						 .depth = depth};
		depth += code == '(' || code == '[';

		if (code == TOKEN_IDENT)
			token->name = value.str;
		else if (code == TOKEN_PARAM)
			token->symbol = '$';
		else if (code < TOKEN_IDENT)
			token->symbol = (char) (code ? code : ';');
		else if (code > TOKEN_PARAM && isalpha((unsigned char) text[location]))
			*(is_label ? &token->name : &token->keyword) = value.keyword;
	} while (code != 0);

	scanner_finish(scanner);
	return tokens;
}
