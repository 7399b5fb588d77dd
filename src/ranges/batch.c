/*
 * batch.c
 *		Inserting rows a page at a time, as COPY does.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/tableam.h"
#include "executor/executor.h"
#include "utils/rel.h"

#include "compat.h"
#include "ranges/batch.h"

constexpr int BATCH_ROWS = 1000;
constexpr Size BATCH_BYTES = 256 * 1024;

struct Batch
{
	EState *estate;
	ResultRelInfo *target;
	TupleDesc
		desc; /* a copy, since counting so many references to it is slow */
	TupleTableSlot *slots[BATCH_ROWS];
	int count;
	Size bytes;
};

/* Foreign keys and deferrable constraints are triggers too. */
bool
batch_suits(Relation table)
{
	TupleConstr *constraints = RelationGetDescr(table)->constr;

	return table->rd_tableam == GetHeapamTableAmRoutine() && !table->trigdesc &&
		   !(constraints && constraints->has_generated_stored);
}

Batch *
batch_begin(EState *estate, ResultRelInfo *target)
{
	Batch *batch = palloc0(sizeof(Batch));

	batch->estate = estate;
	batch->target = target;
	batch->desc =
		CreateTupleDescCopy(RelationGetDescr(target->ri_RelationDesc));
	ExecOpenIndices(target, false);
	return batch;
}

static void
batch_flush(Batch *batch)
{
	EState *estate = batch->estate;
	MemoryContext outer =
		MemoryContextSwitchTo(GetPerTupleMemoryContext(estate));

	/* A very long value should not be here once more while it is compressed. */
	ResetPerTupleExprContext(estate);
	table_multi_insert(batch->target->ri_RelationDesc, batch->slots,
					   batch->count, estate->es_output_cid, 0, nullptr);
	for (int i = 0; i < batch->count; i++)
	{
		if (batch->target->ri_NumIndices > 0)
			ExecInsertIndexTuples(batch->target, batch->slots[i], estate, false,
								  false, nullptr, NIL, false);
		ExecClearTuple(batch->slots[i]);
		ResetPerTupleExprContext(estate);
	}
	MemoryContextSwitchTo(outer);

	estate->es_processed += batch->count;
	batch->count = 0;
	batch->bytes = 0;
}

/* The row has all of the table's columns.  Its constraints are checked. */
void
batch_add(Batch *batch, TupleTableSlot *row)
{
	ResultRelInfo *target = batch->target;
	Relation table = target->ri_RelationDesc;
	TupleConstr *constraints = RelationGetDescr(table)->constr;
	TupleTableSlot *slot;

	if (!batch->slots[batch->count])
	{
		MemoryContext outer =
			MemoryContextSwitchTo(batch->estate->es_query_cxt);

		batch->slots[batch->count] =
			ExecAllocTableSlot(&batch->estate->es_tupleTable, batch->desc,
							   table_slot_callbacks(table));
		MemoryContextSwitchTo(outer);
	}
	slot = ExecCopySlot(batch->slots[batch->count], row);
	slot->tts_tableOid = RelationGetRelid(table);

	if (constraints)
		ExecConstraints(target, slot, batch->estate);
	if (table->rd_rel->relispartition)
		ExecPartitionCheck(target, slot, batch->estate, true);

	batch->bytes += ExecFetchSlotHeapTuple(slot, true, nullptr)->t_len;
	if (++batch->count == BATCH_ROWS || batch->bytes >= BATCH_BYTES)
		batch_flush(batch);
}

/* The indexes stay open. */
void
batch_end(Batch *batch)
{
	if (batch->count > 0)
		batch_flush(batch);
	table_finish_bulk_insert(batch->target->ri_RelationDesc, 0);
}
