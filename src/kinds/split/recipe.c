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

#include "engine/kind.h"
#include "kinds/split/recipe.h"
#include "kinds/split/site.h"

typedef struct Field
{
	const char *name;
	size_t offset;
	enum
	{
		FIELD_TEXT,
		FIELD_LIST,
		FIELD_FLAG,
		FIELD_NUMBER
	} type;
} Field;

#define FIELD(name, type)                                                      \
	{                                                                          \
		CppAsString(name), offsetof(Recipe, name), FIELD_##type                \
	}

static const Field fields[] = {
	FIELD(relation, TEXT),	   FIELD(columns, LIST),
	FIELD(types, LIST),		   FIELD(traits, LIST),
	FIELD(operators, TEXT),	   FIELD(indexed, LIST),
	FIELD(pieces, LIST),	   FIELD(holes, LIST),
	FIELD(last_key, TEXT),	   FIELD(time, TEXT),
	FIELD(guarded, FLAG),	   FIELD(written, LIST),
	FIELD(read, LIST),		   FIELD(table_rows, NUMBER),
	FIELD(chunk_rows, NUMBER), FIELD(first_rows, NUMBER),
	FIELD(least_rows, NUMBER), FIELD(prefers_large, FLAG),
};

/* Tasks run under the caller's path, where a built-in name may be hidden. */
static char *
type_qualify(char *type)
{
	if (list_length(typeStringToTypeName(type)->names) > 1)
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

static const char *
field_format(const Field *field, void *value)
{
	switch (field->type)
	{
		case FIELD_TEXT:
			return *(char **) value;
		case FIELD_LIST:
			return strings_format(*(List **) value);
		case FIELD_FLAG:
			return *(bool *) value ? "true" : NULL;
		case FIELD_NUMBER:
			return psprintf("%.0f", *(double *) value);
	}
	pg_unreachable();
}

static void
field_parse(const Field *field, void *value, char *text)
{
	switch (field->type)
	{
		case FIELD_TEXT:
			*(char **) value = text;
			break;
		case FIELD_LIST:
			*(List **) value = strings_parse(text);
			break;
		case FIELD_FLAG:
			*(bool *) value = text != NULL;
			break;
		case FIELD_NUMBER:
			*(double *) value = strtod(text, NULL);
			break;
	}
}

void
recipe_save(Recipe *recipe, Job *job)
{
	for (const Field *field = fields; field < fields + lengthof(fields);
		 field++)
		job_set_spec(job, field->name,
					 field_format(field, (char *) recipe + field->offset));
}

static void *
recipe_load(const Job *job)
{
	Recipe *recipe = palloc(sizeof(Recipe));

	for (const Field *field = fields; field < fields + lengthof(fields);
		 field++)
		field_parse(field, (char *) recipe + field->offset,
					job_spec(job, field->name));
	return recipe;
}

const Recipe *
recipe_of(const Job *job)
{
	return kind_cache(job, recipe_load);
}
