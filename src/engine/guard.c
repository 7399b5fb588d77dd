/*
 * guard.c
 *		Watching a task for tables that a done mark cannot vouch for.
 *
 * A write to a foreign table commits apart from the mark, so an atomic task may
 * not make one.  An unlogged table does not survive a crash as the mark does, so
 * its use is recorded.  The hooks are installed in workers only, and see into
 * functions and triggers, which no check at submit can.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "engine/guard.h"
#include "store/unlogged.h"

static ExecutorFinish_hook_type next_finish_hook;
static ProcessUtility_hook_type next_utility_hook;

static int64 root_job; /* 0: no task is running */
static bool task_is_atomic;
static bool task_committed;
static bool unlogged_used;
static bool unlogged_recorded;

void
guard_refuse_foreign(Oid relid)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg("an atomic task cannot write to foreign table \"%s\"",
			   get_rel_name(relid)),
		errdetail("The write would commit apart from the task's done mark, "
				  "so a crash could repeat it."),
		errhint(
			"Run the statement on that server, with \"server\", or submit the job with atomic => false."));
}

static void
guard_results(List *results)
{
	ListCell *cell;

	foreach (cell, results)
	{
		ResultRelInfo *result = lfirst(cell);
		Relation table = result->ri_RelationDesc;

		if (result->ri_FdwRoutine && task_is_atomic)
			guard_refuse_foreign(RelationGetRelid(table));
		unlogged_used |=
			table->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED;
	}
}

/* By now, the partitions that rows were routed to are known. */
static void
guard_on_finish(QueryDesc *query)
{
	EState *estate = query->estate;

	(next_finish_hook ? next_finish_hook : standard_ExecutorFinish)(query);
	if (!root_job)
		return;

	guard_results(estate->es_opened_result_relations);
	guard_results(estate->es_tuple_routing_result_relations);
	for (Index i = 0; i < estate->es_range_table_size; i++)
		unlogged_used |= estate->es_relations[i] &&
						 estate->es_relations[i]->rd_rel->relpersistence ==
							 RELPERSISTENCE_UNLOGGED;
}

/* For a table that a utility statement has just used, and still has locked. */
static void
guard_table(const RangeVar *name, bool written, bool inherited)
{
	Oid relid = RangeVarGetRelid(name, NoLock, true);
	ListCell *cell;

	if (!OidIsValid(relid))
		return;
	foreach (cell, inherited ? find_all_inheritors(relid, NoLock, nullptr)
							 : list_make1_oid(relid))
	{
		Oid table = lfirst_oid(cell);

		if (written && task_is_atomic &&
			get_rel_relkind(table) == RELKIND_FOREIGN_TABLE)
			guard_refuse_foreign(table);
		unlogged_used |= get_rel_persistence(table) == RELPERSISTENCE_UNLOGGED;
	}
}

static void
guard_on_utility(PlannedStmt *plan, const char *text, bool read_only_tree,
				 ProcessUtilityContext context, ParamListInfo params,
				 QueryEnvironment *environment, DestReceiver *dest,
				 QueryCompletion *completion)
{
	Node *statement = plan->utilityStmt;
	ListCell *cell;

	(next_utility_hook ? next_utility_hook
					   : standard_ProcessUtility)(plan, text, read_only_tree,
												  context, params, environment,
												  dest, completion);
	if (!root_job)
		return;

	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->relation)
		guard_table(((CopyStmt *) statement)->relation,
					((CopyStmt *) statement)->is_from, true);
	else if (IsA(statement, CreateTableAsStmt))
		guard_table(((CreateTableAsStmt *) statement)->into->rel, false, false);
	else if (IsA(statement, TruncateStmt))
		foreach (cell, ((TruncateStmt *) statement)->relations)
			guard_table(lfirst(cell), true, lfirst_node(RangeVar, cell)->inh);
}

/* The record commits with the first work that depends on it. */
static void
guard_on_xact(XactEvent event, void *arg)
{
	task_committed |= root_job && event == XACT_EVENT_PRE_COMMIT;
	if (!unlogged_used || unlogged_recorded || !root_job)
		return;
	if (event == XACT_EVENT_PRE_COMMIT)
		unlogged_record_use(root_job);
	else if (event == XACT_EVENT_COMMIT)
		unlogged_recorded = true;
}

void
guard_install(void)
{
	next_finish_hook = ExecutorFinish_hook;
	ExecutorFinish_hook = guard_on_finish;
	next_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = guard_on_utility;
	RegisterXactCallback(guard_on_xact, nullptr);
}

/* A task is about to run, in the family of jobs that has this root. */
void
guard_begin(int64 root, bool atomic)
{
	root_job = root;
	task_is_atomic = atomic;
	task_committed = false;
}

void
guard_end(void)
{
	root_job = 0;
}

/* The task may be about to commit on another server. */
void
guard_note_commit(void)
{
	task_committed = true;
}

/* Did the latest task commit, or try to? */
bool
guard_saw_commit(void)
{
	return task_committed;
}
