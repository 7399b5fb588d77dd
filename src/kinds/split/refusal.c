/*
 * refusal.c
 *		Saying why a statement cannot be split.
 */
#include "postgres.h"

#include "kinds/split/refusal.h"

Refusal *
refuse(const char *hint, const char *format, ...)
{
	Refusal *refusal = palloc(sizeof(Refusal));
	char cause[1000];
	va_list arguments;

	/* Names are short, so this is never cut. */
	va_start(arguments, format);
	vsnprintf(cause, sizeof(cause), format, arguments);
	va_end(arguments);
	*refusal = (Refusal){pstrdup(cause), hint};
	return refusal;
}

Refusal *
refuse_keyless(const Rel *rel)
{
	return refuse(
		"Pass any column as \"key\", best one with an index.  It may have NULLs and repeats.",
		"%s has no primary key, and no unique index on columns that are NOT NULL",
		rel->name);
}

void
refuse_unknown_key(const Rel *rel, const char *key)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("key \"%s\" names a column that %s does not have", key,
				   rel->name));
}

void
refusal_raise(const Refusal *refusal)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot split the statement: %s", refusal->cause),
			refusal->hint ? errhint("%s", refusal->hint) : 0);
}
