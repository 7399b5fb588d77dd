/*
 * bulk.c
 *		Inserting a range's rows a page at a time.
 *
 * The executor inserts row by row, with a WAL record for each, and workers that do so
 * side by side queue for the same page.  Where nothing could tell the difference, we
 * take the place of its ModifyTable node, and insert in batches as COPY does.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/rel.h"

#include "compat.h"
#include "ranges/batch.h"
#include "ranges/bulk.h"

static ExecutorRun_hook_type next_run_hook;
static bool allowed; /* in this transaction */

static TupleTableSlot *
bulk_insert(PlanState *node)
{
	ModifyTableState *state = castNode(ModifyTableState, node);
	Batch *batch = batch_begin(node->state, state->resultRelInfo);
	TupleTableSlot *row;

	while (row = ExecProcNode(outerPlanState(node)), !TupIsNull(row))
	{
		CHECK_FOR_INTERRUPTS();
		batch_add(batch, row);
		ResetPerTupleExprContext(node->state);
	}
	batch_end(batch);
	state->mt_done = true;
	return nullptr;
}

static bool
is_plain_insert(const QueryDesc *query)
{
	ModifyTableState *state = (ModifyTableState *) query->planstate;
	ResultRelInfo *target;

	if (query->operation != CMD_INSERT || !IsA(state, ModifyTableState) ||
		state->ps.instrument || query->plannedstmt->hasReturning ||
		((ModifyTable *) state->ps.plan)->onConflictAction != ONCONFLICT_NONE)
		return false;

	target = state->resultRelInfo;
	return batch_suits(target->ri_RelationDesc) &&
		   target->ri_WithCheckOptions == NIL &&
		   list_length(outerPlan(state->ps.plan)->targetlist) ==
			   RelationGetNumberOfAttributes(target->ri_RelationDesc);
}

static void
bulk_on_run(QueryDesc *query, RUN_PARAMETERS)
{
	if (allowed && query->sourceText == debug_query_string &&
		is_plain_insert(query))
		ExecSetExecProcNode(query->planstate, bulk_insert);
	(next_run_hook ? next_run_hook : standard_ExecutorRun)(query,
														   RUN_ARGUMENTS);
}

static void
bulk_on_xact(XactEvent event, void *arg)
{
	allowed = false;
}

/* For a task's statement that is known not to look at the rows that it inserts. */
void
bulk_allow(void)
{
	static bool installed;

	if (!installed)
	{
		next_run_hook = ExecutorRun_hook;
		ExecutorRun_hook = bulk_on_run;
		RegisterXactCallback(bulk_on_xact, nullptr);
	}
	installed = allowed = true;
}
