/*
 * catalog.c
 *		What the catalogs say of a table or a view.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "engine/site.h"
#include "ranges/calls.h"
#include "ranges/catalog.h"
#include "ranges/syntax.h"

const Site *current_site;

/* Sizes come from the files, since the statistics may be old or missing. */
static void
rel_read_family(Rel *rel)
{
	List *rows = site_catalog(
		current_site,
		"%s SELECT c.oid::regclass, relkind, pg_get_viewdef(c.oid), f.*,"
		"  ARRAY(SELECT e FROM pg_policy, unnest(ARRAY["
		"          pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid)]) e"
		"        WHERE polrelid = c.oid AND e IS NOT NULL AND row_security_active(c.oid)) "
		"FROM pg_class c, ("
		"  SELECT array_agg(oid::regclass::text), format('%%L::oid[]', array_agg(oid)),"
		"    sum(pg_relation_size(oid)) / current_setting('block_size')::int,"
		"    sum(pg_table_size(oid)) FROM family) f "
		"WHERE c.oid = %u",
		with_family(psprintf("%u", rel->oid), rel->only), rel->oid);
	char **row;

	/* A regclass may be written as any number, or as "-". */
	if (rows == NIL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", rel->oid));
	row = linitial(rows);
	rel->name = row[0];
	rel->kind = row[1][0];
	rel->query = rel->kind == RELKIND_VIEW ? parse_sql(row[2]) : nullptr;
	rel->family = strings_parse(row[3]);
	rel->family_sql = row[4];
	rel->blocks = strtod(row[5], nullptr);
	rel->bytes = strtod(row[6], nullptr);
	rel->policies = strings_parse(row[7]);
}

static void
rel_read_attributes(Rel *rel)
{
	List *rows = site_catalog(
		current_site,
		"WITH RECURSIVE base (attnum, type) AS ("
		"  SELECT attnum, atttypid FROM pg_attribute"
		"  WHERE attrelid = %u AND attnum > 0 AND NOT attisdropped"
		"  UNION ALL SELECT attnum, typbasetype FROM base JOIN pg_type ON oid = type"
		"  WHERE typtype = 'd') "
		"SELECT attname, NOT " NEVER_NULL ", t.oid <> atttypid,"
		"  attidentity <> '' OR pg_get_expr(adbin, adrelid) LIKE '%%nextval(%%',"
		"  format_type(t.oid, -1), format_type(atttypid, atttypmod) || ' ' || attcollation,"
		"  (SELECT oprnamespace::regnamespace FROM pg_opclass"
		"     JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype"
		"     JOIN pg_operator o ON o.oid = amopopr"
		"   WHERE opcintype = t.oid AND opcdefault AND opcmethod = 403 LIMIT 1),"
		"  CASE WHEN attgenerated <> '' THEN pg_get_expr(adbin, adrelid) END, attcollation <> 0 "
		"FROM base JOIN pg_attribute a USING (attnum)"
		"  JOIN pg_type t ON t.oid = type AND typtype <> 'd'"
		"  LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) "
		"WHERE attrelid = %u ORDER BY attnum",
		rel->oid, rel->oid);
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		Attribute *attribute = palloc(sizeof(Attribute));

		/* Enums, arrays, varchar and the like are ordered by built-in operators. */
		*attribute =
			(Attribute){row[0],			 is_true(row[1]),
						is_true(row[2]), is_true(row[8]),
						is_true(row[3]), row[4],
						row[5],			 row[6] ? row[6] : "pg_catalog",
						row[7],			 nullptr};
		rel->attributes = lappend(rel->attributes, attribute);
	}
}

static void
rel_read_indexes(Rel *rel)
{
	List *rows = site_catalog(
		current_site,
		"SELECT relname, k.names, coalesce(k.first_odd, indnkeyatts), indrelid = %u,"
		"  indisvalid AND indpred IS NULL,"
		"  indisunique OR indisexclusion, NOT indimmediate, 0 <> ALL (indkey[0:indnkeyatts - 1]),"
		"  indisexclusion OR k.first_odd IS NOT NULL AND EXISTS ("
		"    SELECT FROM pg_collation WHERE oid = ANY (indcollation) AND NOT collisdeterministic) "
		"FROM pg_index JOIN pg_class c ON c.oid = indexrelid, LATERAL ("
		"  SELECT array_agg(attname ORDER BY n) FILTER (WHERE attname IS NOT NULL) AS names,"
		"    min(n) FILTER (WHERE attname IS NULL OR NOT opcdefault OR opcmethod <> 403"
		"                   OR indcollation[n] <> attcollation) AS first_odd"
		"  FROM generate_series(0, indnkeyatts - 1) n"
		"    JOIN pg_opclass o ON o.oid = indclass[n]"
		"    LEFT JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[n])) k "
		"WHERE indrelid = ANY (%s) AND (indrelid = %u OR indisunique OR indisexclusion) "
		"ORDER BY indisprimary DESC, indnkeyatts, indexrelid",
		rel->oid, rel->family_sql, rel->oid);
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		RelIndex *index = palloc(sizeof(RelIndex));

		*index = (RelIndex){row[0],
							strings_parse(row[1]),
							is_true(row[4]) ? pg_strtoint32(row[2]) : 0,
							is_true(row[3]),
							is_true(row[4]) && is_true(row[7]),
							is_true(row[5]),
							is_true(row[6]),
							is_true(row[8])};
		rel->indexes = lappend(rel->indexes, index);
	}
}

static bool
select_keeps_rows(const SelectStmt *query)
{
	Calls calls = select_calls(query);

	return !calls.aggregate && !calls.windows && !query->distinctClause &&
		   !query->groupClause && !query->havingClause && !query->limitCount &&
		   !query->limitOffset;
}

/* A view is simple if each of its rows is one row of one table. */
static void
rel_read_base(Rel *view)
{
	SelectStmt *query = castNode(SelectStmt, view->query);
	Node *from = list_length(query->fromClause) == 1
					 ? linitial(query->fromClause)
					 : nullptr;
	ListCell *target;
	ListCell *attribute;

	if (!from || !IsA(from, RangeVar) || query->withClause ||
		range_renames_columns((RangeVar *) from) || !select_keeps_rows(query))
		return;

	view->base = rel_of((RangeVar *) from);
	forboth (target, query->targetList, attribute, view->attributes)
	{
		Attribute *column = lfirst(attribute);

		column->base =
			rel_attribute(view->base,
						  column_name(lfirst_node(ResTarget, target)->val));
		if (column->base)
			column->nullable = column->base->nullable;
	}
}

/* The name is as SQL would have it, or an OID. */
Rel *
rel_describe(const char *name, bool only)
{
	Rel *rel = palloc0(sizeof(Rel));

	check_stack_depth();
	rel->oid = atooid(
		site_value(current_site,
				   psprintf("SELECT %s::pg_catalog.regclass::pg_catalog.oid",
							quote_literal_cstr(name))));
	rel->only = only;
	rel_read_family(rel);
	rel_read_attributes(rel);
	if (rel->query)
		rel_read_base(rel);
	else
		rel_read_indexes(rel);
	return rel;
}

/* A view may name a table in a schema where the caller cannot look names up. */
Rel *
rel_of(const RangeVar *name)
{
	List *found = NIL;

	if (name->schemaname)
		found = site_catalog(
			current_site,
			"SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
			"WHERE nspname = %s AND relname = %s",
			quote_literal_cstr(name->schemaname),
			quote_literal_cstr(name->relname));
	return rel_describe(found ? first_row(found)[0]
							  : quote_qualified_identifier(name->schemaname,
														   name->relname),
						!name->inh);
}

/* Returns NULL if there is none, or for a NULL name. */
Attribute *
rel_attribute(const Rel *rel, const char *name)
{
	ListCell *cell;

	foreach (cell, name ? rel->attributes : NIL)
		if (strcmp(((Attribute *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return nullptr;
}

/* By inheritance, where a child need not keep to all of its parent's rules. */
bool
rel_has_children(const Rel *rel)
{
	return rel->kind == RELKIND_RELATION && list_length(rel->family) > 1;
}

/* What lies under any simple views. */
const Rel *
rel_table(const Rel *rel)
{
	while (rel->base)
		rel = rel->base;
	return rel;
}

/* The column of rel_table that this one shows, or NULL. */
const Attribute *
attribute_in_table(const Rel *rel, const Attribute *attribute)
{
	for (; attribute && rel->base; rel = rel->base)
		attribute = attribute->base;
	return attribute;
}
