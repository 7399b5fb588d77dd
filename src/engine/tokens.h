/*
 * tokens.h
 *		A statement as PostgreSQL's scanner sees it.
 */
#ifndef FANOUT_TOKENS_H
#define FANOUT_TOKENS_H

typedef struct Token
{
	int offset; /* in the text */
	int depth;	/* of the parentheses and brackets that it is inside */
	char
		symbol; /* if it is one character of punctuation; '$' for a parameter */
	const char *keyword; /* in lower case, unless it is used as a name */
	const char *name;	 /* if it is an identifier */
} Token;

/* The array ends with a token at the end of the text, whose symbol is ';'. */
extern Token *tokens_scan(const char *text, int *count);

static inline bool
token_is(const Token *token, const char *keyword)
{
	return token->keyword && strcmp(token->keyword, keyword) == 0;
}

/* The token that begins at a parse node's location. */
static inline const Token *
token_at(const Token *token, int location)
{
	while (token->offset < location)
		token++;
	return token;
}

/* The token after a table's name, which may be qualified and have a "*". */
static inline const Token *
token_after_table(const Token *name)
{
	const Token *token = name + 1;

	while (token->symbol == '.')
		token += 2;
	return token + (token->symbol == '*');
}

/* A key word or a name; for any other token, "". */
static inline const char *
token_word(const Token *token)
{
	return token->keyword ? token->keyword : token->name ? token->name : "";
}

#endif
