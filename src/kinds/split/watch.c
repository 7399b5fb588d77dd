/*
 * watch.c
 *		Watching a range's statement for what the catalogs could not show.
 *
 * Any function, trigger, default or operator may run queries of its own.  Those see
 * other ranges' work if they touch a table that the statement changes, and alter
 * their input if they write to one that it reads.  The hooks are installed in
 * workers only.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/paths.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "compat.h"
#include "errcodes.h"
#include "kinds/split/survey.h"
#include "kinds/split/watch.h"

/* Lists of OIDs, in the memory of the task's transaction. */
typedef struct Watch
{
	List *indexed;
	List *written;
	List *read;
	List *side_written; /* by triggers and functions */
	List *side_read;	/* by functions that see the statement's snapshot */
	CommandId command;	/* of that snapshot */
	Oid offence;
} Watch;

static ExecutorStart_hook_type next_start_hook;
static set_rel_pathlist_hook_type next_pathlist_hook;
static Watch watch;

static void
watch_raise(const char *cause, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FANOUT_NOT_SPLITTABLE),
			errmsg("cannot split the statement: %s", cause),
			errdetail(
				"This range was rolled back.  Ranges that had committed stay."),
			errhint("%s", hint));
}

static void
watch_raise_offence(void)
{
	watch_raise(
		psprintf(
			"a function or trigger uses \"%s\", which the statement also %s, so one range would see the work of another",
			get_rel_name(watch.offence),
			list_member_oid(watch.written, watch.offence) ? "changes"
														  : "depends on"),
		HINT_INDEPENDENT);
}

/* A volatile function takes a new snapshot for each query, and so sees new writes. */
static void
watch_nested(const QueryDesc *query, Oid table, bool writes)
{
	MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);

	if (writes)
		watch.side_written = list_append_unique_oid(watch.side_written, table);
	else if (query->snapshot->curcid == watch.command)
		watch.side_read = list_append_unique_oid(watch.side_read, table);
	MemoryContextSwitchTo(outer);

	if (list_member_oid(watch.written, table) ||
		(list_member_oid(watch.side_written, table) &&
		 (list_member_oid(watch.read, table) ||
		  list_member_oid(watch.side_read, table))))
		watch.offence = table;
}

/*
 * The analysis has followed these.  They force no row security, but nor do the queries
 * of triggers that they fire, which are seldom written with OPERATOR().
 */
static bool
is_foreign_key_query(const QueryDesc *query)
{
	return InNoForceRLSOperation() && strstr(query->sourceText, " OPERATOR(");
}

static void
watch_on_start(QueryDesc *query, int flags)
{
	const PlannedStmt *plan = query->plannedstmt;
	bool nested = query->sourceText != debug_query_string;
	ListCell *cell;

	foreach (cell,
			 watch.written && !is_foreign_key_query(query) ? plan->rtable : NIL)
	{
		RangeTblEntry *entry = lfirst(cell);

		/* ON CONFLICT's "excluded" passes for a composite type. */
		if (entry->rtekind != RTE_RELATION ||
			entry->relkind == RELKIND_COMPOSITE_TYPE)
			continue;
		if (nested)
			watch_nested(query, entry->relid,
						 list_member_int(plan->resultRelations,
										 foreach_current_index(cell) + 1));

		/* A function that was inlined is part of the statement's own plan. */
		else if (entry_required_rights(plan, entry) == ACL_SELECT &&
				 list_member_oid(watch.written, entry->relid))
			watch.offence = entry->relid;
	}
	if (!nested)
		watch.command = query->snapshot->curcid;
	if (OidIsValid(watch.offence))
		watch_raise_offence();
	(next_start_hook ? next_start_hook : standard_ExecutorStart)(query, flags);
}

/*
 * For one range of keys that lie all over the table, a sequential scan may well be the
 * cheapest.  But every task would make one.
 */
static void
watch_on_pathlist(PlannerInfo *root, RelOptInfo *rel, Index index,
				  RangeTblEntry *entry)
{
	List *all = rel->pathlist;
	bool usable = false;
	ListCell *cell;

	if (entry->rtekind == RTE_RELATION && !entry->inh && !IS_DUMMY_REL(rel) &&
		rel->baserestrictinfo && !entry->tablesample &&
		list_member_oid(watch.indexed, entry->relid))
	{
		rel->pathlist = NIL;
		create_index_paths(root, rel);
		foreach (cell, rel->pathlist)
		{
			Path *path = lfirst(cell);

			usable |= !path->param_info && (!IsA(path, IndexPath) ||
											((IndexPath *) path)->indexclauses);
		}
		if (!usable)
			rel->pathlist = all;
	}
	if (next_pathlist_hook)
		next_pathlist_hook(root, rel, index, entry);
}

static void
watch_on_xact(XactEvent event, void *arg)
{
	watch = (Watch){};
}

static List *
tables_named(const List *names)
{
	List *tables = NIL;
	ListCell *cell;

	foreach (cell, names)
	{
		List *parts;

		SplitIdentifierString(pstrdup(lfirst(cell)), '.', &parts);
		tables = lappend_oid(
			tables,
			get_relname_relid(llast(parts),
							  list_length(parts) > 1
								  ? get_namespace_oid(linitial(parts), true)
								  : PG_CATALOG_NAMESPACE));
	}
	return tables;
}

/* Lasts until the transaction ends. */
void
watch_begin(const Recipe *recipe)
{
	static bool installed;

	if (!installed)
	{
		next_start_hook = ExecutorStart_hook;
		ExecutorStart_hook = watch_on_start;
		next_pathlist_hook = set_rel_pathlist_hook;
		set_rel_pathlist_hook = watch_on_pathlist;
		RegisterXactCallback(watch_on_xact, nullptr);
		installed = true;
	}
	watch = (Watch){.indexed = tables_named(recipe->indexed),
					.command = InvalidCommandId};
}

/* From here on, the queries are the statement's and not ours. */
void
watch_statement(const Recipe *recipe)
{
	watch.written = tables_named(recipe->written);
	watch.read = tables_named(recipe->read);
}

void
watch_raise_moved_key(void)
{
	watch_raise("a trigger changes the key, so rows would move between ranges",
				"Pass as \"key\" a column that the trigger leaves as it is.");
}

static bool
rows_receive(TupleTableSlot *slot, DestReceiver *self)
{
	bool null;

	if (!DatumGetBool(slot_getattr(slot, 1, &null)) || null)
		watch_raise_moved_key();
	return true;
}

/* For a statement that returns whether each new row is still in its range. */
DestReceiver *
watch_new_rows(void)
{
	static DestReceiver receiver;

	receiver = *None_Receiver;
	receiver.receiveSlot = rows_receive;
	return &receiver;
}

/*
 * The code that offended may have caught the error.  Returns whether any has
 * written to other tables.
 */
bool
watch_end(void)
{
	AfterTriggerFireDeferred();
	if (OidIsValid(watch.offence))
		watch_raise_offence();
	watch.written = NIL;
	return watch.side_written != NIL;
}
