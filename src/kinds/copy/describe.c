/*
 * describe.c
 *		What the catalogs say of many tables at once.
 *
 * These queries work on PostgreSQL 12 and later.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/builtins.h"

#include "kinds/copy/describe.h"
#include "ranges/catalog.h"

/* A FROM clause, in which c is each of the tables and n its place among them. */
static char *
from_each(const List *tables)
{
	return psprintf(
		"FROM unnest(%s) WITH ORDINALITY AS given (name, n)"
		"  JOIN pg_class c ON c.oid = regclassin(textout(given.name))",
		strings_literal(tables));
}

static char *
fdw_option(const char *options, const char *name)
{
	return psprintf(
		"(SELECT option_value FROM pg_options_to_table(%s) WHERE option_name = '%s')",
		options, name);
}

/* The expressions of a table's generated columns.  A virtual one changes without a rewrite. */
static char *
generated_hashes(const char *table)
{
	return psprintf(
		"ARRAY(SELECT hashtext(adbin::text) FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)"
		"      WHERE adrelid = %s AND attgenerated <> '' ORDER BY adnum)",
		table);
}

/* Whatever the server is, it must have answered for each table. */
static List *
rows_for(const List *tables, List *rows)
{
	if (list_length(rows) != list_length(tables))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("one of the tables %s does not exist any more",
					   strings_join(tables, ", ")));
	return rows;
}

static char *
required(char *value)
{
	if (!value)
		elog(ERROR, "a query of the catalogs returned null");
	return value;
}

/* Under the search_path.  Returns their OIDs, with NULL for one that is missing. */
List *
tables_resolve(const Site *site, const List *names, bool missing_ok)
{
	char *sql =
		psprintf("SELECT %s::pg_catalog.oid FROM pg_catalog.unnest(%s) AS name",
				 missing_ok ? "pg_catalog.to_regclass(name)"
							: "name::pg_catalog.regclass",
				 strings_literal(names));

	return first_column(rows_for(names, site_query(site, sql)));
}

/* Of TableInfo.  Sizes come from the files: the statistics may be old or missing. */
List *
tables_describe(const Site *site, const List *tables)
{
	List *rows = site_catalog(
		site,
		"SELECT c.oid, format('%%s.%%I', relnamespace::regnamespace, relname), relname,"
		"  relnamespace::regnamespace, relkind, relpersistence,"
		"  has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE'),"
		"  row_security_active(c.oid),"
		"  EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384), f.*,"
		"  (SELECT srvname FROM pg_foreign_server WHERE oid = ftserver),"
		"  coalesce(quote_ident(%s), relnamespace::regnamespace::text)"
		"    || '.' || quote_ident(coalesce(%s, relname)) "
		"%s LEFT JOIN pg_foreign_table ON ftrelid = c.oid, LATERAL (%s"
		"  SELECT array_agg(oid ORDER BY oid) FILTER (WHERE relkind <> 'p'), bool_or(relkind = 'f'),"
		"    max(pg_relation_size(oid)) / current_setting('block_size')::int,"
		"    sum(pg_relation_size(oid) + coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0))"
		"  FROM (SELECT (SELECT k FROM pg_class k WHERE k.oid = family.oid) AS k FROM family OFFSET 0) m,"
		"    LATERAL (SELECT (k).oid, (k).relkind, (k).reltoastrelid) member) f "
		"ORDER BY n",
		fdw_option("ftoptions", "schema_name"),
		fdw_option("ftoptions", "table_name"), from_each(tables),
		with_family("c.oid", false));
	List *infos = NIL;
	ListCell *cell;

	foreach (cell, rows_for(tables, rows))
	{
		char **row = lfirst(cell);
		TableInfo *info = palloc(sizeof(TableInfo));

		*info = (TableInfo){required(row[0]),
							required(row[1]),
							required(row[2]),
							required(row[3]),
							required(row[4])[0],
							required(row[5])[0],
							is_true(row[6]),
							is_true(row[7]),
							is_true(row[8]),
							strings_parse(row[9]),
							is_true(row[10]),
							as_number(row[11]),
							as_number(row[12]),
							row[13],
							row[14]};
		infos = lappend(infos, info);
	}
	return infos;
}

static char *
quoted(char *name)
{
	return pstrdup(quote_identifier(required(name)));
}

/* Of Lists of ColumnInfo. */
List *
columns_describe(const Site *site, const List *tables)
{
	List *rows = site_catalog(
		site,
		"SELECT n, attname, format_type(atttypid, atttypmod), nspname, collname, %s, attgenerated <> '',"
		"  CASE WHEN atttypid < 10000 THEN 'pg_catalog.' || quote_ident(typname) END,"
		"  coalesce(%s, attname), format_type(nullif(typbasetype, 0), -1) "
		"%s JOIN pg_attribute ON attrelid = c.oid AND attnum > 0"
		"  JOIN pg_type t ON t.oid = atttypid"
		"  LEFT JOIN pg_collation o ON o.oid = attcollation AND attcollation <> typcollation"
		"  LEFT JOIN pg_namespace s ON s.oid = collnamespace "
		"ORDER BY n, attnum",
		NEVER_NULL, fdw_option("attfdwoptions", "column_name"),
		from_each(tables));
	List *lists = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(tables); i++)
		lists = lappend(lists, NIL);
	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		int64 n = as_number(row[0]);
		ColumnInfo *column = palloc(sizeof(ColumnInfo));

		if (n < 1 || n > list_length(lists))
			elog(ERROR, "a query of the catalogs returned a stray row");
		*column =
			(ColumnInfo){quoted(row[1]),
						 required(row[2]),
						 row[4] ? quote_qualified_identifier(row[3], row[4])
								: nullptr,
						 is_true(row[5]),
						 is_true(row[6]),
						 row[7],
						 quoted(row[8]),
						 row[9]};
		lfirst(list_nth_cell(lists, (int) n - 1)) =
			lappend(list_nth(lists, (int) n - 1), column);
	}
	return lists;
}

/* The name is quoted.  Returns NULL if there is none. */
ColumnInfo *
column_named(const List *columns, const char *name)
{
	ListCell *cell;

	foreach (cell, columns)
		if (strcmp(((ColumnInfo *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	return nullptr;
}

/* The first of these columns that is missing or has another type, or NULL. */
const char *
column_altered(const List *columns, const List *names, const List *types)
{
	for (int i = 0; i < list_length(names); i++)
	{
		const ColumnInfo *column = column_named(columns, list_nth(names, i));

		if (!column || strcmp(column->type, list_nth(types, i)) != 0)
			return list_nth(names, i);
	}
	return nullptr;
}

static char *
digest(const char *text)
{
	if (!text)
		return nullptr;
	return psprintf(UINT64_FORMAT,
					hash_bytes_extended((const unsigned char *) text,
										(int) strlen(text), 0));
}

/*
 * Of Traits.  Files can change hands only where nobody could tell: logical
 * decoding would miss the rows, and a partition's would go unchecked.
 */
List *
traits_describe(const Site *site, const List *tables)
{
	List *rows = site_catalog(
		site,
		"SELECT c.oid, t.any, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid), k.referenced, t.once OR k.circular,"
		"  has_table_privilege(c.oid, 'DELETE') AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid),"
		"  has_table_privilege(c.oid, 'TRUNCATE'), relpersistence = 'u', k.parents, k.stranger,"
		"  CASE WHEN relkind = 'r' AND NOT relispartition AND t.any IS NOT TRUE AND pg_has_role(relowner, 'USAGE')"
		"    AND current_setting('wal_level') <> 'logical' AND relpersistence = 'p' AND reloptions IS NULL"
		"    AND (SELECT reloptions IS NULL FROM pg_class WHERE oid = c.reltoastrelid) IS NOT FALSE"
		"    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attisdropped) THEN concat("
		"    ARRAY(SELECT (attname, atttypid, atttypmod, attnotnull, attgenerated) FROM pg_attribute"
		"          WHERE attrelid = c.oid ORDER BY attnum), %s,"
		"    ARRAY(SELECT conbin::text FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c' ORDER BY oid)) END, k.awkward "
		"%s, LATERAL (%s SELECT array_agg(oid) AS oids FROM family) f, LATERAL ("
		"  SELECT bool_or(true) AS any, bool_or(tgtype & 5 = 4 AND tgrelid = c.oid) AS once FROM pg_trigger"
		"  WHERE tgrelid = ANY (oids) AND NOT tgisinternal AND tgenabled <> 'D') t, LATERAL ("
		"  SELECT bool_or(confrelid = ANY (oids)) AS referenced,"
		"    bool_or(confrelid = ANY (oids) AND conrelid = ANY (oids)) AS circular,"
		"    array_agg(DISTINCT confrelid) FILTER (WHERE confrelid <> ALL (oids)) AS parents,"
		"    min(conrelid::regclass::text) FILTER (WHERE confrelid = ANY (oids) AND"
		"      NOT pg_has_role((SELECT relowner FROM pg_class WHERE oid = conrelid), 'USAGE')) AS stranger,"
		"    min(conname::text) FILTER (WHERE confrelid = ANY (oids) AND conrelid <> ALL (oids) AND (NOT convalidated OR c.relispartition)) AS awkward"
		"  FROM pg_constraint WHERE contype = 'f' AND oid = ANY (ARRAY("
		"    SELECT tgconstraint FROM pg_trigger WHERE tgrelid = ANY (oids)))) k "
		"ORDER BY n",
		generated_hashes("c.oid"), from_each(tables),
		with_family("c.oid", false));
	List *list = NIL;
	ListCell *cell;

	foreach (cell, rows_for(tables, rows))
	{
		char **row = lfirst(cell);
		Traits *traits = palloc(sizeof(Traits));

		*traits =
			(Traits){required(row[0]), is_true(row[1]), is_true(row[2]),
					 is_true(row[3]),  is_true(row[4]), is_true(row[5]),
					 is_true(row[6]),  is_true(row[7]), strings_parse(row[8]),
					 row[9],		   digest(row[10]), row[11]};
		list = lappend(list, traits);
	}
	return list;
}

static char *
signature_simple(void)
{
	return psprintf(
		"c.oid, relfilenode, ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid AND NOT alone), %s",
		generated_hashes("c.oid"));
}

/* What lies under a table or view, and the types that its columns are made of. */
static char *
signature_complex(void)
{
	return psprintf(
		"(WITH RECURSIVE under (oid) AS (SELECT c.oid UNION SELECT below FROM under, LATERAL ("
		"   SELECT inhrelid FROM pg_inherits WHERE inhparent = under.oid AND NOT alone UNION ALL"
		"   SELECT refobjid FROM pg_rewrite r JOIN pg_depend ON classid = r.tableoid AND objid = r.oid"
		"   WHERE ev_class = under.oid AND ev_type = '1' AND refclassid = c.tableoid) b (below))"
		" SELECT string_agg(oid || ':' || (SELECT relfilenode FROM pg_class WHERE oid = under.oid) || %s::text ||"
		"   ARRAY(SELECT hashtext(ev_action::text) FROM pg_rewrite WHERE ev_class = under.oid AND ev_type = '1')::text, ' ' ORDER BY oid)"
		" FROM under),"
		"(WITH RECURSIVE used (oid) AS ("
		"   SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384"
		"   UNION SELECT part FROM used JOIN pg_type t USING (oid), LATERAL ("
		"     SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid UNION ALL"
		"     SELECT refobjid FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid"
		"       AND refclassid = t.tableoid) p (part) WHERE part >= 16384)"
		" SELECT string_agg(concat("
		"   ARRAY(SELECT (oid, enumlabel) FROM pg_enum WHERE enumtypid = t.oid ORDER BY oid),"
		"   ARRAY(SELECT (attname, atttypid) FROM pg_attribute WHERE attrelid = typrelid ORDER BY attnum)),"
		"   '' ORDER BY oid) FROM used JOIN pg_type t USING (oid))",
		generated_hashes("under.oid"));
}

static void
signatures_read_some(const Site *site, Probe *probes, int count, bool complex)
{
	List *chosen = NIL;
	List *tables = NIL;
	List *alone = NIL;
	List *rows;
	ListCell *cell;

	for (Probe *probe = probes; probe < probes + count; probe++)
		if (probe->complex == complex)
		{
			chosen = lappend(chosen, probe);
			tables = lappend(tables, probe->table);
			alone = lappend(alone, probe->only ? "true" : "false");
		}
	if (chosen == NIL)
		return;

	rows = site_catalog(
		site,
		"SELECT (SELECT concat(%s, ARRAY(SELECT (attname, atttypid, atttypmod) FROM pg_attribute"
		"                                WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum))"
		"        FROM pg_class c WHERE c.oid = to_regclass(name)) "
		"FROM unnest(%s, %s::bool[]) AS given (name, alone)",
		complex ? signature_complex() : signature_simple(),
		strings_literal(tables), strings_literal(alone));
	foreach (cell, rows_for(tables, rows))
		((Probe *) list_nth(chosen, foreach_current_index(cell)))->signature =
			digest(((char **) lfirst(cell))[0]);
}

/*
 * A signature changes with whatever changes a table's rows without giving them a
 * new xmin: a rewrite, a TRUNCATE, an altered column or type.  It is NULL for a
 * table that is missing.
 */
void
signatures_read(const Site *site, Probe *probes, int count)
{
	signatures_read_some(site, probes, count, false);
	signatures_read_some(site, probes, count, true);
}
