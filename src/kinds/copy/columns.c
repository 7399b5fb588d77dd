/*
 * columns.c
 *		Matching columns by name, and choosing the form that their values travel in.
 *
 * Values are converted as INSERT would convert them.  The source does that, by a
 * cast to the target's type, so both sides provably mean the same by the bytes.
 * A type that the source cannot be trusted to know travels as text.
 */
#include "postgres.h"

#include "kinds/copy/target.h"

/* What the target's server makes of a type's name. */
typedef struct TypeInfo
{
	/* What the source should send, or NULL for its own type as text */
	char *cast;

	bool binary; /* that has a binary form which means the same everywhere */
	bool is_array;
} TypeInfo;

typedef struct Types
{
	List *names;
	List *infos; /* NULL for one that does not exist there */
} Types;

/* A binary interval can be infinite from version 17 on, which older ones misread. */
static void
types_describe(Types *types, const Copy *copy, const Site *site)
{
	bool intervals =
		has_infinite_intervals(site_version(site)) ==
		has_infinite_intervals(site_version(&(Site){.server = copy->server}));
	List *rows = site_catalog(
		site,
		"WITH RECURSIVE base (n, type) AS ("
		"  SELECT n, to_regtype(name)::oid FROM unnest(%s) WITH ORDINALITY AS given (name, n)"
		"  UNION ALL SELECT n, typbasetype FROM base JOIN pg_type ON oid = type WHERE typtype = 'd') "
		"SELECT type, CASE WHEN t.typtype = 'e' THEN 'pg_catalog.text'"
		"                  WHEN type < 10000 THEN 'pg_catalog.' || quote_ident(t.typname) END,"
		"  t.typtype = 'e' OR type < 10000 AND t.typreceive <> 0 AND t.typname !~ '^_?(aclitem|gtsvector|"
		"int2vector|oidvector|reg.*|tsquery|xml%s)$', t.typcategory = 'A' "
		"FROM base LEFT JOIN pg_type t ON t.oid = type WHERE t.typtype IS DISTINCT FROM 'd' ORDER BY n",
		strings_literal(types->names), intervals ? "" : "|interval");
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		TypeInfo *info = palloc(sizeof(TypeInfo));

		*info = (TypeInfo){row[1], is_true(row[2]), is_true(row[3])};
		types->infos = lappend(types->infos, row[0] ? info : nullptr);
	}
}

static const TypeInfo *
type_named(const Types *types, const char *name)
{
	for (int i = 0;
		 i < list_length(types->infos) && i < list_length(types->names); i++)
		if (strcmp(list_nth(types->names, i), name) == 0)
			return list_nth(types->infos, i);
	return nullptr;
}

/* The target's column for one of the source's; NULL if it computes its own values. */
static const ColumnInfo *
column_counterpart(const Draft *draft, const ColumnInfo *column)
{
	const ColumnInfo *target =
		draft->target ? column_named(draft->target_columns, column->name)
					  : column;

	if (!target)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column %s of %s does not exist in target %s",
					   column->name, draft->source->name,
					   draft->transfer->target),
				errhint("Name the columns to copy in \"columns\"."));
	return draft->target && target->generated ? nullptr : target;
}

/* A value of the source's type, or as near as the target's server can say. */
static char *
column_stand_in(const Types *types, const ColumnInfo *column,
				const TypeInfo *target)
{
	if (type_named(types, column->type))
		return psprintf("NULL::%s\n", column->type);
	if (column->base && type_named(types, column->base))
		return psprintf("NULL::%s\n", column->base);
	if (!target->cast)
		return "NULL";
	return target->is_array								   ? "NULL::text[]"
		   : string_equal(target->cast, "pg_catalog.text") ? "NULL"
														   : "NULL::text";
}

/* Returns a statement that fails if the values could not go into the target. */
static char *
draft_match(Draft *draft, const Copy *copy, const Types *types)
{
	Transfer *transfer = draft->transfer;
	List *definitions = NIL;
	List *values = NIL;
	int computed = 0;
	ListCell *cell;

	transfer->binary = true;
	foreach (cell, draft->columns)
	{
		const ColumnInfo *column = lfirst(cell);
		const ColumnInfo *target = column_counterpart(draft, column);
		const TypeInfo *type =
			target ? type_named(types, target->type) : nullptr;
		char *collation = target && target->collation
							  ? psprintf(" COLLATE %s", target->collation)
							  : "";

		if (!target)
			continue;
		if (!type)
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg(
					"type %s of column %s does not exist where %s would be created",
					target->type, target->name, transfer->target),
				errhint(
					"Create the type first, or the table with a type that can take the values."));

		transfer->inputs = transfer->columns =
			lappend(transfer->columns, column->name);
		transfer->source_types = lappend(transfer->source_types, column->type);
		transfer->types = lappend(transfer->types, target->type);
		transfer->outputs =
			lappend(transfer->outputs,
					type->cast ? psprintf("%s::%s", column->name, type->cast)
							   : column->name);
		transfer->binary &= type->binary;
		definitions =
			lappend(definitions,
					psprintf("%s %s\n%s%s", column->name, target->type,
							 collation,
							 !draft->target && target->not_null ? " NOT NULL"
																: ""));

		/* EXPLAIN takes cubic time to tell columns of one name apart. */
		values =
			lappend(values,
					psprintf("%s%s AS %s", column_stand_in(types, column, type),
							 draft->target ? "" : collation, column->name));
	}
	if (values == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("there is no column to copy into %s", transfer->target));
	if (!draft->target)
	{
		transfer->definition = strings_join(definitions, ", ");
		return psprintf("EXPLAIN SELECT %s", strings_join(values, ", "));
	}

	foreach (cell, draft->target_columns)
		computed += ((ColumnInfo *) lfirst(cell))->generated;
	if (copy_mode_is(copy, "replace") && !transfer->server &&
		list_length(values) + computed == list_length(draft->target_columns))
		transfer->shape = draft->traits->shape;
	if (copy_mode_is(copy, "replace"))
		transfer->definition =
			transfer->shape
				? psprintf("LIKE %s INCLUDING CONSTRAINTS INCLUDING GENERATED "
						   "INCLUDING STORAGE INCLUDING COMPRESSION",
						   transfer->target)
				: strings_join(definitions, ", ");
	return psprintf(
		"EXPLAIN INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s",
		transfer->target, strings_join(transfer->columns, ", "),
		strings_join(values, ", "));
}

void
columns_match(const Copy *copy, const Site *site, List *drafts)
{
	Types types = {};
	List *trials = NIL;
	ListCell *draft;
	ListCell *cell;

	foreach (draft, drafts)
		foreach (cell,
				 list_concat_copy(((Draft *) lfirst(draft))->columns,
								  ((Draft *) lfirst(draft))->target_columns))
		{
			ColumnInfo *column = lfirst(cell);

			types.names = strings_add(types.names, column->type);
			if (column->base)
				types.names = strings_add(types.names, column->base);
		}
	types_describe(&types, copy, site);

	foreach (draft, drafts)
		trials = lappend(trials, draft_match(lfirst(draft), copy, &types));
	site_catalog(site, "%s", strings_join(trials, ";\n"));
}
