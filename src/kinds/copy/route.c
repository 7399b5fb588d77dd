/*
 * route.c
 *		Taking one shard's rows out of a stream.
 *
 * Only this server can say which partition a row belongs to: another may hash or
 * collate otherwise.  So the rows are read as COPY would read them into the
 * partitioned table, defaults and all, and those of the one partition are written
 * out again.  They go as text, as postgres_fdw's do, since the shard's types may be
 * others.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/partition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "kinds/copy/stream.h"

typedef struct Router
{
	Stream stream;
	Relation parent;
	CopyFromState parser;
	EState *estate;
	TupleTableSlot *row;
	ExprState *is_ours;
	ExprState *has_place; /* NULL: another transfer sees to that */
	Encoder *encoder;
} Router;

/* For rows of the parent: do they belong to any of these partitions? */
static ExprState *
partitions_test(const Router *router, const List *partitions)
{
	List *alternatives = NIL;
	ListCell *cell;

	foreach (cell, partitions)
	{
		Relation partition = table_open_named(lfirst(cell), AccessShareLock);
		List *bounds =
			map_partition_varattnos(RelationGetPartitionQual(partition), 1,
									router->parent, partition);

		alternatives = lappend(alternatives, make_ands_explicit(bounds));
		table_close(partition, NoLock);
	}
	return ExecPrepareCheck(list_make1(make_orclause(
								lappend(alternatives,
										makeBoolConst(false, false)))),
							router->estate);
}

/* Returns false at the end. */
static bool
router_read(Router *router)
{
	ExprContext *context = GetPerTupleExprContext(router->estate);
	TupleTableSlot *row = router->row;
	MemoryContext outer;
	bool found;

	ResetExprContext(context);
	outer = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);
	ExecClearTuple(row);
	found =
		NextCopyFrom(router->parser, context, row->tts_values, row->tts_isnull);
	MemoryContextSwitchTo(outer);
	if (found)
		context->ecxt_scantuple = ExecStoreVirtualTuple(row);
	return found;
}

static bool
router_fetch(Stream *stream)
{
	Router *router = (Router *) stream;
	ExprContext *context = GetPerTupleExprContext(router->estate);

	while (router_read(router))
	{
		if (ExecCheck(router->is_ours, context))
			return encoder_write(router->encoder, router->row, stream);
		if (router->has_place && !ExecCheck(router->has_place, context))
			ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
					errmsg("no partition of relation \"%s\" found for row",
						   RelationGetRelationName(router->parent)));
	}

	EndCopyFrom(router->parser);
	ExecResetTupleTable(router->estate->es_tupleTable, false);
	FreeExecutorState(router->estate);
	table_close(router->parent, NoLock);
	return false;
}

Stream *
stream_route(Stream *input, const Transfer *transfer)
{
	Router *router = palloc0(sizeof(Router));

	router->stream.fetch = router_fetch;
	router->parent = table_open_named(transfer->parent, AccessShareLock);
	router->parser = stream_parse(input, 1, router->parent, transfer->inputs);
	router->estate = CreateExecutorState();
	router->row =
		ExecInitExtraTupleSlot(router->estate, RelationGetDescr(router->parent),
							   &TTSOpsVirtual);
	router->is_ours = partitions_test(router, list_make1(transfer->partition));
	if (transfer->partitions)
		router->has_place = partitions_test(router, transfer->partitions);
	router->encoder = encoder_create(RelationGetDescr(router->parent), false);

	return &router->stream;
}
