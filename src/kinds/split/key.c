/*
 * key.c
 *		The columns that a table is cut by.
 *
 * Any columns would put each row in exactly one range.  A unique index is what
 * makes ranges even, and cheap to read.
 */
#include "postgres.h"

#include "utils/varlena.h"

#include "kinds/split/key.h"
#include "kinds/split/site.h"

/* The column of a table or simple view that shows this column of the table. */
static Attribute *
attribute_showing(const Rel *rel, const char *name)
{
	ListCell *cell;

	foreach (cell, rel->attributes)
	{
		const Attribute *shown = attribute_in_table(rel, lfirst(cell));

		if (shown && strcmp(shown->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

bool
attribute_leads_index(const Rel *rel, const Attribute *attribute)
{
	const Attribute *column = attribute_in_table(rel, attribute);
	ListCell *cell;

	foreach (cell, column ? rel_table(rel)->indexes : NIL)
	{
		RelIndex *index = lfirst(cell);

		if (index->own && index->nordered > 0 &&
			strcmp(linitial(index->columns), column->name) == 0)
			return true;
	}
	return false;
}

/* Rows are compared with one operator name, so all must be of one schema. */
static SplitKey *
key_make(const Rel *rel, List *attributes)
{
	SplitKey *key = palloc(sizeof(SplitKey));
	int count = 1;

	if (attributes == NIL)
		return NULL;

	*key = (SplitKey){rel, attributes,
					  attribute_leads_index(rel, linitial(attributes))};
	while (count < list_length(attributes) &&
		   strcmp(key_attribute(key, count)->operators,
				  key_attribute(key, 0)->operators) == 0)
		count++;
	key->attributes = list_truncate(attributes, count);
	return key;
}

/* Returns NULL if the relation lacks one of the columns. */
static SplitKey *
key_parse(const Rel *rel, const char *given)
{
	List *attributes = NIL;
	List *names;
	ListCell *cell;

	if (!SplitIdentifierString(pstrdup(given), ',', &names) || names == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(
					"key must be a list of column names, separated by commas"));
	foreach (cell, names)
	{
		if (!rel_attribute(rel, lfirst(cell)))
			return NULL;
		attributes = list_append_unique_ptr(attributes,
											rel_attribute(rel, lfirst(cell)));
	}
	return key_make(rel, attributes);
}

static SplitKey *
key_of_index(const Rel *rel, const RelIndex *index)
{
	List *attributes = NIL;
	ListCell *cell;

	if (!index->own || !index->unique || index->exclusion || !index->whole)
		return NULL;
	foreach (cell, index->columns)
	{
		Attribute *attribute = attribute_showing(rel, lfirst(cell));

		if (!attribute || attribute->nullable)
			return NULL;
		attributes = lappend(attributes, attribute);
	}
	return key_make(rel, attributes);
}

/* The SplitKeys to try, the best first: the one given, or else the unique ones. */
List *
key_candidates(const Rel *rel, const char *given)
{
	List *keys = NIL;
	SplitKey *key;
	ListCell *cell;

	if (given)
		return (key = key_parse(rel, given)) ? list_make1(key) : NIL;

	foreach (cell, rel_table(rel)->indexes)
		if ((key = key_of_index(rel, lfirst(cell))) != NULL)
			keys = lappend(keys, key);
	return keys;
}

List *
key_names(const SplitKey *key)
{
	List *names = NIL;

	for (int i = 0; i < list_length(key->attributes); i++)
		names = lappend(names, key_attribute(key, i)->name);
	return names;
}
