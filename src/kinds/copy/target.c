/*
 * target.c
 *		Finding the targets, and refusing those that could not take the rows.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "kinds/copy/target.h"

void
target_refuse_secured(const char *name)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("cannot copy into %s, whose row security applies to this role",
			   name),
		errhint("Use fanout.split with INSERT ... SELECT."));
}

/* Of these transfers, those that load an existing table. */
void
targets_require_empty(const Site *site, const List *transfers)
{
	ListCell *cell;

	foreach (cell, transfers)
	{
		Transfer *transfer = lfirst(cell);

		if (!transfer->creates &&
			site_query(site,
					   psprintf("SELECT FROM %s LIMIT 1", transfer->target)))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("target %s is not empty", transfer->target),
				errhint(
					"Pass mode => 'append' or 'replace'.  If an earlier copy has "
					"left these rows, resume or drop its job."));
	}
}

/* Works out where a missing target would be created. */
static void
draft_place(Draft *draft, const Site *site)
{
	Transfer *transfer = draft->transfer;
	List *names = textToQualifiedNameList(cstring_to_text(transfer->target));
	char *schema = list_length(names) > 1
					   ? strVal(list_nth(names, list_length(names) - 2))
					   : site_value(site, "SELECT pg_catalog.current_schema()");

	if (!schema)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("no schema has been selected to create %s in",
					   transfer->target));
	if (strncmp(schema, "pg_", 3) == 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot create %s in a temporary or system schema",
					   transfer->target));

	transfer->creates = true;
	transfer->name = strVal(llast(names));
	transfer->schema = pstrdup(quote_identifier(schema));
	transfer->target = quote_qualified_identifier(schema, transfer->name);
}

[[noreturn]] static void
target_refuse_rules(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot copy into %s, which has rules", name));
}

/* At submit, and again when the target is locked. */
void
target_require_replaceable(const char *name, const Traits *traits)
{
	if (traits->has_rules)
		target_refuse_rules(name);
	if (!traits->may_truncate)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", name),
				errdetail("Replacing its rows takes the TRUNCATE privilege."));
	if (traits->awkward)
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"cannot replace the rows of %s, since foreign key \"%s\" could not be checked",
				name, traits->awkward),
			errhint(
				"Validate the key if it is NOT VALID.  If the target is a partition, replace its whole table."));
	if (traits->stranger)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be owner of table %s", traits->stranger),
			errdetail(
				"Its foreign key must be checked anew when the rows of %s are replaced.",
				name));
}

static void
draft_check(const Draft *draft, const Copy *copy)
{
	const TableInfo *target = draft->target;

	bool remote = draft->transfer->server != nullptr;

	if (!strchr("rpf", target->kind) ||
		(target->has_foreign && (remote || target->kind == RELKIND_RELATION)))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("target %s is not a table", target->name));
	if (target->persistence == RELPERSISTENCE_TEMP)
		check_refuse_temporary("table", target->relname);
	if (remote && target->persistence == RELPERSISTENCE_UNLOGGED)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot copy into unlogged table %s on another server",
					   target->name),
				errdetail("A crash there would empty it unnoticed."));
	if (target->secured)
		target_refuse_secured(target->name);

	/* This is done by INSERT. */
	if (draft->traits->has_rules && !(copy->server || remote))
		target_refuse_rules(target->name);
	if (copy_mode_is(copy, "replace"))
		target_require_replaceable(target->name, draft->traits);
}

static void
drafts_describe(List *drafts, const Site *site, const List *oids,
				const Copy *copy)
{
	List *tables = tables_describe(site, oids);
	List *traits = traits_describe(site, oids);
	List *columns = columns_describe(site, oids);

	for (int i = 0; i < list_length(drafts); i++)
	{
		Draft *draft = list_nth(drafts, i);
		Transfer *transfer = draft->transfer;

		draft->target = list_nth(tables, i);
		draft->traits = list_nth(traits, i);
		draft->target_columns = list_nth(columns, i);
		draft_check(draft, copy);

		transfer->target = draft->target->name;
		transfer->schema = draft->target->schema;
		transfer->name = draft->target->relname;
		if (copy_mode_is(copy, "replace"))
			continue;
		transfer->serial = draft->traits->is_serial;
		transfer->has_triggers = draft->traits->has_triggers;
		transfer->complex = list_length(draft->target->leaves) != 1 ||
							draft->target->kind != RELKIND_RELATION;
	}
}

/* A target comes after those that it refers to.  Returns false if there is a cycle. */
static bool
drafts_order(List *drafts)
{
	bool moved = true;

	for (int pass = 0; moved && pass <= list_length(drafts); pass++)
	{
		ListCell *child;
		ListCell *parent;

		moved = false;
		foreach (child, drafts)
			foreach (parent,
					 ((Draft *) lfirst(child))->traits->parents ? drafts : NIL)
			{
				Draft *below = lfirst(child);
				Draft *above = lfirst(parent);

				if (below->transfer->wave > above->transfer->wave ||
					!strings_contain(below->traits->parents,
									 above->traits->oid))
					continue;
				below->transfer->wave = above->transfer->wave + 1;
				moved = true;
			}
	}
	return !moved;
}

/* The name is quoted. */
static void
schema_require_create(const Site *site, const char *schema)
{
	char *allowed = first_row(site_catalog(
		site, "SELECT has_schema_privilege(to_regnamespace(%s), 'CREATE')",
		quote_literal_cstr(schema)))[0];

	if (!allowed)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("the target's schema %s does not exist", schema),
				errhint("Create it first."));
	if (!is_true(allowed))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for schema %s", schema),
				errdetail("The rows are loaded into a new table there, which "
						  "takes the CREATE privilege."));
}

static void
drafts_check_places(List *drafts, const Copy *copy, const Site *site)
{
	List *targets = NIL;
	List *schemas = NIL;
	bool published =
		site_catalog(
			site,
			"SELECT FROM pg_publication WHERE current_setting('wal_level') = 'logical' LIMIT 1") !=
		NIL;
	ListCell *cell;

	foreach (cell, drafts)
	{
		Draft *draft = lfirst(cell);
		Transfer *transfer = draft->transfer;
		List *own = draft->target ? draft->target->leaves
								  : list_make1(transfer->target);

		if (strings_overlap(own, targets))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
					errmsg("two sources would be copied into %s",
						   transfer->target));
		targets = list_concat(targets, own);
		transfer->published = published;
		if (!draft->target ||
			(copy_mode_is(copy, "replace") && !draft->target->has_foreign))
			schemas = strings_add(schemas, transfer->schema);
	}

	foreach (cell, schemas)
		schema_require_create(site, lfirst(cell));
}

/* Each draft's transfer has its target as the user wrote it. */
void
targets_fit(const Copy *copy, const Site *site, List *drafts)
{
	List *names = NIL;
	List *existing = NIL;
	List *oids = NIL;
	ListCell *cell;

	foreach (cell, drafts)
		names = lappend(names, ((Draft *) lfirst(cell))->transfer->target);
	foreach (cell, tables_resolve(site, names, true))
	{
		Draft *draft = list_nth(drafts, foreach_current_index(cell));

		if (!lfirst(cell))
		{
			draft_place(draft, site);
			continue;
		}
		existing = lappend(existing, draft);
		oids = lappend(oids, lfirst(cell));
	}

	if (existing)
		drafts_describe(existing, site, oids, copy);
	if (!drafts_order(existing) && !copy_mode_is(copy, "replace"))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg(
				"the foreign keys of the targets form a cycle, so none can be loaded first"),
			errhint("Pass mode => 'replace', which checks them at the end."));
	drafts_check_places(drafts, copy, site);
	columns_match(copy, site, drafts);
}
