/*
 * key.c
 *		The columns that a table is cut by.
 *
 * Any columns would put each row in exactly one range.  A unique index is what
 * makes ranges even, and cheap to read.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/varlena.h"

#include "compat.h"
#include "engine/site.h"
#include "errcodes.h"
#include "ranges/key.h"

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
	return nullptr;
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
		return nullptr;

	*key =
		(SplitKey){.rel = rel,
				   .attributes = attributes,
				   .indexed = attribute_leads_index(rel, linitial(attributes))};
	while (count < list_length(attributes) &&
		   strcmp(key_attribute(key, count)->operators,
				  key_attribute(key, 0)->operators) == 0)
		count++;
	key->attributes = list_truncate(attributes, count);
	return key;
}

/* The columns in a "key" argument, without their quotes. */
List *
key_read_names(const char *given)
{
	List *names;

	if (!SplitIdentifierString(pstrdup(given), ',', &names) || names == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(
					"key must be a list of column names, separated by commas"));
	return names;
}

/* Returns NULL if the relation lacks one of the columns. */
static SplitKey *
key_parse(const Rel *rel, const char *given)
{
	List *attributes = NIL;
	ListCell *cell;

	foreach (cell, key_read_names(given))
	{
		if (!rel_attribute(rel, lfirst(cell)))
			return nullptr;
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
		return nullptr;
	foreach (cell, index->columns)
	{
		Attribute *attribute = attribute_showing(rel, lfirst(cell));

		if (!attribute || attribute->nullable)
			return nullptr;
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
		if ((key = key_of_index(rel, lfirst(cell))) != nullptr)
			keys = lappend(keys, key);
	return keys;
}

/* For rows that are only read, under one snapshot.  Returns NULL if they have none. */
SplitKey *
key_of_blocks(const Rel *rel)
{
	static Attribute ctid = {.name = "ctid",
							 .type = "tid",
							 .signature = "",
							 .operators = "pg_catalog"};
	SplitKey *key = palloc(sizeof(SplitKey));

	if (rel->query || !has_tid_range_scans(site_version(current_site)) ||
		site_catalog(
			current_site,
			"SELECT FROM pg_class WHERE oid = ANY (%s) AND relkind = 'f' "
			"OR oid = %u AND NOT has_table_privilege(oid, 'SELECT')",
			rel->family_sql, rel->oid))
		return nullptr;
	*key =
		(SplitKey){.rel = rel, .attributes = list_make1(&ctid), .blocks = true};
	return key;
}

List *
key_names(const SplitKey *key)
{
	List *names = NIL;

	for (int i = 0; i < list_length(key->attributes); i++)
		names = lappend(names, key_attribute(key, i)->name);
	return names;
}

/*
 * Bounds divide the rows only in the order that they were chosen in.  A column may
 * be given another collation, and a restore may change the default one.  Returns
 * a query for key_require_order, or NULL if the key has no collation.
 */
char *
key_order_test(const SplitKey *key)
{
	List *collations = NIL;
	char *order;

	for (int i = 0; i < list_length(key->attributes); i++)
		if (key_attribute(key, i)->collated)
			collations = lappend(
				collations,
				psprintf(
					"pg_collation_for((SELECT %s FROM ONLY %s WHERE false))",
					quote_identifier(key_attribute(key, i)->name),
					key->rel->name));
	if (collations == NIL)
		return nullptr;

	order = psprintf(
		"SELECT string_agg(CASE name WHEN '\"default\"' THEN concat_ws(' ', coalesce(d ->> 'datlocprovider', 'c'),"
		"  d ->> 'datcollate', d ->> 'daticulocale', d ->> 'datlocale', d ->> 'daticurules') ELSE name END, ', ' ORDER BY n) "
		"FROM unnest(ARRAY[%s]) WITH ORDINALITY AS c (name, n), pg_database p, to_jsonb(p) AS d WHERE datname = current_database()",
		strings_join(collations, ", "));
	return psprintf(
		"SELECT * FROM (%s) AS present (o), CAST(%s AS text) AS planned WHERE o <> planned",
		order,
		quote_literal_cstr(
			first_row(site_catalog(current_site, "%s", order))[0]));
}

void
key_require_order(const Site *site, const char *test)
{
	List *rows = test ? site_catalog(site, "%s", test) : NIL;

	if (rows)
		ereport(
			ERROR, errcode(ERRCODE_FANOUT_JOB_STOPS),
			errmsg(
				"the key no longer sorts as it did when its ranges were planned"),
			errdetail("Its collation was %s, and is now %s.",
					  first_row(rows)[1], first_row(rows)[0]),
			errhint(
				"Go on where the key has its old collation, or drop the job."));
}
