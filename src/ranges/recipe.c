/*
 * recipe.c
 *		All that a worker needs to run, or cut, any range of a job.
 *
 * It is kept in the job's spec, and names everything rather than using OIDs, so
 * that it survives a dump.
 */
#include "postgres.h"

#include "parser/parse_type.h"
#include "utils/builtins.h"

#include "compat.h"
#include "engine/kind.h"
#include "ranges/recipe.h"

#define FIELD(name, type) RECORD_FIELD(Recipe, name, type)

static const Field fields[] = {
	FIELD(relation, TEXT),		FIELD(columns, LIST),
	FIELD(types, LIST),			FIELD(traits, LIST),
	FIELD(operators, TEXT),		FIELD(indexed, LIST),
	FIELD(order_test, TEXT),	FIELD(pieces, LIST),
	FIELD(holes, LIST),			FIELD(last_key, TEXT),
	FIELD(text, TEXT),			FIELD(alone, FLAG),
	FIELD(time, INT),			FIELD(guarded, FLAG),
	FIELD(written, LIST),		FIELD(read, LIST),
	FIELD(table_rows, NUMBER),	FIELD(chunk_rows, NUMBER),
	FIELD(first_rows, NUMBER),	FIELD(least_rows, NUMBER),
	FIELD(prefers_large, FLAG),
};

const Record recipe_record = RECORD(Recipe, fields);

/* Tasks run under the caller's path, where a built-in name may be hidden. */
static char *
type_qualify(char *type)
{
	if (list_length(typeStringToTypeName(type, nullptr)->names) > 1)
		return type;
	return psprintf("pg_catalog.%s", type);
}

Recipe *
recipe_for_key(const SplitKey *key)
{
	Recipe *recipe = palloc0(sizeof(Recipe));
	ListCell *cell;

	recipe->relation =
		psprintf("%s%s", key->rel->only ? "ONLY " : "", key->rel->name);
	recipe->operators = key_attribute(key, 0)->operators;
	recipe->indexed = key->indexed ? rel_table(key->rel)->family : NIL;
	foreach (cell, key->attributes)
	{
		Attribute *column = lfirst(cell);

		recipe->columns =
			lappend(recipe->columns, pstrdup(quote_identifier(column->name)));
		recipe->types = lappend(recipe->types, type_qualify(column->type));
		recipe->traits =
			lappend(recipe->traits,
					psprintf("%c%c",
							 column->nullable ||
									 rel_has_children(rel_table(key->rel))
								 ? TRAIT_NULLABLE
								 : '-',
							 column->is_domain ? TRAIT_DOMAIN : '-'));
	}
	return recipe;
}

static void *
recipe_load(const Job *job)
{
	return record_unpack(&recipe_record, job->spec);
}

const Recipe *
recipe_of(const Job *job)
{
	return kind_cache(job, recipe_load);
}
