/*
 * bulk.c
 *		Inserting a range's rows a page at a time.
 *
 * The executor inserts row by row, with a WAL record for each, and workers that do so
 * side by side queue for the same page.  Where nothing could tell the difference, we
 * take the place of its ModifyTable node, and insert in batches as COPY does.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/tcopprot.h"
#include "utils/rel.h"

#include "kinds/split/bulk.h"

#define BATCH_ROWS 1000
#define BATCH_BYTES ((Size) 256 * 1024)

typedef struct Batch
{
	EState *estate;
	ResultRelInfo *target;
	TupleTableSlot *slots[BATCH_ROWS];
	int count;
	Size bytes;
} Batch;

static ExecutorRun_hook_type next_run_hook;
static bool allowed; /* in this transaction */

static void
batch_flush(Batch *batch)
{
	EState *estate = batch->estate;
	MemoryContext outer =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	table_multi_insert(batch->target->ri_RelationDesc, batch->slots,
					   batch->count, estate->es_output_cid, 0, NULL);
	for (int i = 0; i < batch->count; i++)
	{
		if (batch->target->ri_NumIndices > 0)
			ExecInsertIndexTuples(batch->target, batch->slots[i], estate, false,
								  false, NULL, NIL);
		ExecClearTuple(batch->slots[i]);
		ResetPerTupleExprContext(estate);
	}
	MemoryContextSwitchTo(outer);

	estate->es_processed += batch->count;
	batch->count = 0;
	batch->bytes = 0;
}

static void
batch_add(Batch *batch, TupleTableSlot *row)
{
	ResultRelInfo *target = batch->target;
	Relation table = target->ri_RelationDesc;
	TupleConstr *constraints = RelationGetDescr(table)->constr;
	TupleTableSlot *slot;

	if (!batch->slots[batch->count])
		batch->slots[batch->count] =
			table_slot_create(table, &batch->estate->es_tupleTable);
	slot = ExecCopySlot(batch->slots[batch->count], row);
	slot->tts_tableOid = RelationGetRelid(table);

	if (constraints)
		ExecConstraints(target, slot, batch->estate);
	if (table->rd_rel->relispartition)
		ExecPartitionCheck(target, slot, batch->estate, true);

	batch->bytes += ExecFetchSlotHeapTuple(slot, true, NULL)->t_len;
	if (++batch->count == BATCH_ROWS || batch->bytes >= BATCH_BYTES)
		batch_flush(batch);
}

static TupleTableSlot *
bulk_insert(PlanState *node)
{
	ModifyTableState *state = castNode(ModifyTableState, node);
	Batch batch = {.estate = node->state, .target = state->resultRelInfo};
	TupleTableSlot *row;

	ExecOpenIndices(batch.target, false);
	while (row = ExecProcNode(outerPlanState(node)), !TupIsNull(row))
	{
		CHECK_FOR_INTERRUPTS();
		batch_add(&batch, row);
		ResetPerTupleExprContext(batch.estate);
	}
	if (batch.count > 0)
		batch_flush(&batch);

	table_finish_bulk_insert(batch.target->ri_RelationDesc, 0);
	state->mt_done = true;
	return NULL;
}

/* Foreign keys and deferrable constraints are triggers too. */
static bool
is_plain_insert(const QueryDesc *query)
{
	ModifyTableState *state = (ModifyTableState *) query->planstate;
	ResultRelInfo *target;
	TupleDesc desc;

	if (query->operation != CMD_INSERT || !IsA(state, ModifyTableState) ||
		state->ps.instrument || query->plannedstmt->hasReturning ||
		((ModifyTable *) state->ps.plan)->onConflictAction != ONCONFLICT_NONE)
		return false;

	target = state->resultRelInfo;
	desc = RelationGetDescr(target->ri_RelationDesc);
	return target->ri_RelationDesc->rd_tableam == GetHeapamTableAmRoutine() &&
		   !target->ri_TrigDesc && target->ri_WithCheckOptions == NIL &&
		   !(desc->constr && desc->constr->has_generated_stored) &&
		   list_length(outerPlan(state->ps.plan)->targetlist) == desc->natts;
}

static void
bulk_on_run(QueryDesc *query, ScanDirection direction, uint64 count, bool once)
{
	if (allowed && query->sourceText == debug_query_string &&
		is_plain_insert(query))
		ExecSetExecProcNode(query->planstate, bulk_insert);
	(next_run_hook ? next_run_hook : standard_ExecutorRun)(query, direction,
														   count, once);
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
		RegisterXactCallback(bulk_on_xact, NULL);
	}
	installed = allowed = true;
}
