/*
 * store.c
 *		Finding the extension's tables in the current database.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "catalog/pg_proc.h"
#include "commands/sequence.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "store/store.h"
#include "store/table.h"

/* The catalog has a handful of rows: reading it beats opening its index. */
static char *
installed_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(catalog, InvalidOid, false, nullptr, 0, nullptr);
	char *version = nullptr;
	HeapTuple tuple;

	while (!version && (tuple = systable_getnext(scan)) != nullptr)
	{
		Form_pg_extension form = (Form_pg_extension) GETSTRUCT(tuple);
		bool null;

		if (namestrcmp(&form->extname, "pg_fanout") == 0)
			version = TextDatumGetCString(
				heap_getattr(tuple, Anum_pg_extension_extversion,
							 RelationGetDescr(catalog), &null));
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

/*
 * Does this database have the extension, in the library's version?  Another
 * version is reported at elevel.
 */
bool
store_exists(int elevel)
{
	char *version = installed_version();

	if (version && strcmp(version, FANOUT_VERSION) != 0)
	{
		ereport(elevel, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("extension \"pg_fanout\" is at version %s, but its "
					   "library is at version %s",
					   version, FANOUT_VERSION),
				errhint("Run ALTER EXTENSION pg_fanout UPDATE."));
		return false;
	}
	return version != nullptr;
}

void
store_require(void)
{
	if (!store_exists(ERROR))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"pg_fanout\" does not exist"));
}

/* Callers have no privileges on the schema, and need none. */
Oid
store_relation(const char *name)
{
	Oid relid = get_relname_relid(name, get_namespace_oid(STORE_SCHEMA, false));

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation \"%s.%s\" does not exist", STORE_SCHEMA,
					   name));
	return relid;
}

/* Ours are not overloaded. */
Oid
store_function(const char *name)
{
	Oid schema = get_namespace_oid(STORE_SCHEMA, false);
	CatCList *candidates =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	Oid function = InvalidOid;

	for (int i = 0; i < candidates->n_members; i++)
	{
		Form_pg_proc form =
			(Form_pg_proc) GETSTRUCT(&candidates->members[i]->tuple);

		if (form->pronamespace == schema)
			function = form->oid;
	}
	ReleaseSysCacheList(candidates);
	return function;
}

/* nextval(), whatever the caller's privileges. */
int64
store_next_value(Sequence *sequence, Oid store)
{
	if (sequence->store != store)
		sequence->oid = store_relation(sequence->name);
	sequence->store = store;
	return nextval_internal(sequence->oid, false);
}

/* A sequence is a table of one row, which is changed in place. */
int64
store_last_value(const char *sequence)
{
	Relation table = table_open(store_relation(sequence), AccessShareLock);
	SysScanDesc scan =
		systable_beginscan(table, InvalidOid, false, SnapshotAny, 0, nullptr);
	HeapTuple tuple = systable_getnext(scan);
	int64 value = ((Form_pg_sequence_data) GETSTRUCT(tuple))->last_value;

	systable_endscan(scan);
	table_close(table, AccessShareLock);
	return value;
}
