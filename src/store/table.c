/*
 * table.c
 *		Direct access to our tables, in the manner of the system catalogs.
 *
 * Nothing here is parsed, planned or checked for privileges, so it is quick in
 * a new process, and the caller's role and search_path have no say in it.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/heaptoast.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "storage/bufmgr.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "store/store.h"
#include "store/table.h"

constexpr int PRUNE_INTERVAL = 4;

static Table *known_tables;

static void
tables_invalidate(Datum arg, Oid relid)
{
	for (Table *table = known_tables; table; table = table->next_known)
		if (!OidIsValid(relid) || table->relid == relid)
			table->relid = InvalidOid;
}

static void
index_describe(Relation index, TableIndex *result)
{
	List *predicate = RelationGetIndexPredicate(index);
	NullTest *test = predicate ? linitial(predicate) : nullptr;

	if (index->rd_rel->relam != BTREE_AM_OID ||
		index->rd_index->indnatts > TABLE_MAX_KEYS ||
		RelationGetIndexExpressions(index) != NIL ||
		(test && (list_length(predicate) > 1 || !IsA(test, NullTest) ||
				  test->nulltesttype != IS_NOT_NULL || !IsA(test->arg, Var))))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("pg_fanout cannot maintain index \"%s\"",
					   RelationGetRelationName(index)),
				errhint("Drop the index."));

	result->oid = RelationGetRelid(index);
	result->valid = index->rd_index->indisvalid;
	result->only_if = test ? castNode(Var, test->arg)->varattno : 0;
	result->nkeys = index->rd_index->indnatts;
	memcpy(result->keys, index->rd_index->indkey.values,
		   result->nkeys * sizeof(AttrNumber));
}

static void
table_describe(Table *table, Relation heap)
{
	ListCell *cell;

	table->generation++;
	table->nblocks = 0;
	table->nindexes = 0;
	foreach (cell, RelationGetIndexList(heap))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (table->nindexes == TABLE_MAX_INDEXES)
			elog(ERROR, "too many indexes on table \"%s\"", table->name);
		if (index->rd_index->indisready)
			index_describe(index, &table->indexes[table->nindexes++]);
		index_close(index, AccessShareLock);
	}
}

static Relation
table_look_up(Table *table, LOCKMODE mode)
{
	for (;;)
	{
		uint64 invalidations = SharedInvalidMessageCounter;
		Relation heap;

		store_require();
		heap = table_open(store_relation(table->name), mode);
		if (RelationGetNumberOfAttributes(heap) != table->ncolumns)
			elog(ERROR, "table \"%s\" has been altered", table->name);
		table_describe(table, heap);
		if (invalidations == SharedInvalidMessageCounter)
			return heap;
		table_close(heap, NoLock);
	}
}

/* Opens the table, and brings what we know of it up to date. */
Relation
table_use(Table *table, LOCKMODE mode)
{
	Relation heap = nullptr;

	if (OidIsValid(table->relid))
		heap = try_table_open(table->relid, mode);

	/* Taking the lock may have brought an invalidation. */
	if (heap && OidIsValid(table->relid))
		return heap;
	if (heap)
		table_close(heap, NoLock);

	if (!table->known)
	{
		if (!known_tables)
			CacheRegisterRelcacheCallback(tables_invalidate, 0);
		table->next_known = known_tables;
		table->known = true;
		known_tables = table;
	}
	table->relid = InvalidOid;
	heap = table_look_up(table, mode);
	table->relid = RelationGetRelid(heap);
	return heap;
}

Oid
table_oid(Table *table)
{
	Oid relid = table->relid;

	if (!OidIsValid(relid))
	{
		Relation heap = table_use(table, AccessShareLock);

		relid = RelationGetRelid(heap);
		table_close(heap, AccessShareLock);
	}
	return relid;
}

/*
 * Makes room on the page of a row that is updated over and over.  Returns false
 * if rows may have moved since the table was in that generation.
 */
bool
table_prune(Table *table, ItemPointer tid, uint64 generation)
{
	Relation heap = table_use(table, RowExclusiveLock);
	bool unmoved = table->generation == generation;

	if (unmoved && ItemPointerGetOffsetNumber(tid) % PRUNE_INTERVAL == 0)
	{
		Buffer buffer = ReadBuffer(heap, ItemPointerGetBlockNumber(tid));

		heap_page_prune_opt(heap, buffer);
		ReleaseBuffer(buffer);
	}
	table_close(heap, NoLock);
	return unmoved;
}

/*
 * Values in the TOAST table can be read, written or removed only under a snapshot, which a
 * task's transaction has none of between statements.  Builds with assertions insist on
 * one for any write.  Returns whether the caller must pop it.
 */
static bool
snapshot_push(bool may_toast)
{
#ifdef USE_ASSERT_CHECKING
	may_toast = true;
#endif
	if (!may_toast || ActiveSnapshotSet())
		return false;
	PushActiveSnapshot(store_snapshot());
	return true;
}

static void
snapshot_pop(bool pushed)
{
	if (pushed)
		PopActiveSnapshot();
}

static void
index_add(Relation index, const TableIndex *about, Relation heap,
		  ItemPointer tid, const Datum *values, const bool *nulls)
{
	Datum keys[TABLE_MAX_KEYS];
	bool null_keys[TABLE_MAX_KEYS];

	for (int i = 0; i < about->nkeys; i++)
	{
		keys[i] = values[about->keys[i] - 1];
		null_keys[i] = nulls[about->keys[i] - 1];
	}
	index_insert(index, keys, null_keys, tid, heap,
				 index->rd_index->indisunique ? UNIQUE_CHECK_YES
											  : UNIQUE_CHECK_NO,
				 false, nullptr);
}

/* Adds index entries for rows whose values are ncolumns apart. */
static void
table_index(Table *table, Relation heap, int count, ItemPointer tids,
			const Datum *values, const bool *nulls)
{
	for (int i = 0; i < table->nindexes; i++)
	{
		const TableIndex *about = &table->indexes[i];
		Relation index = nullptr;

		for (int row = 0; row < count; row++)
		{
			int first = row * table->ncolumns;

			if (about->only_if && nulls[first + about->only_if - 1])
				continue;
			if (!index)
				index = index_open(about->oid, RowExclusiveLock);
			index_add(index, about, heap, &tids[row], &values[first],
					  &nulls[first]);
		}
		if (index)
			index_close(index, NoLock);
	}
}

/* Inserts the row, or replaces the one at its position. */
static void
table_write(Table *table, void *row, bool replace)
{
	Relation heap = table_use(table, RowExclusiveLock);
	Datum values[TABLE_MAX_COLUMNS];
	bool nulls[TABLE_MAX_COLUMNS];
	HeapTuple tuple;
	bool pushed;

	row_encode(table, row, values, nulls);
	tuple = row_form(table, heap, values, nulls);
	pushed = snapshot_push(replace || tuple->t_len > TOAST_TUPLE_THRESHOLD);
	if (replace)
	{
		CommandCounterIncrement();
		heap_replace(heap, row, tuple);
	}
	else
		simple_heap_insert(heap, tuple);
	snapshot_pop(pushed);

	*(ItemPointer) row = tuple->t_self;
	if (!HeapTupleIsHeapOnly(tuple))
		table_index(table, heap, 1, row, values, nulls);
	heap_freetuple(tuple);
	table_close(heap, NoLock);
}

void
table_add(Table *table, void *row)
{
	table_write(table, row, false);
}

/* Leaves garbage in the current memory context. */
void
table_add_many(Table *table, void *rows, size_t size, int count)
{
	Relation heap = table_use(table, RowExclusiveLock);
	TupleDesc desc = CreateTupleDescCopy(RelationGetDescr(heap));
	size_t width = table->ncolumns;
	TupleTableSlot **slots = palloc(count * sizeof(TupleTableSlot *));
	ItemPointer tids = palloc(count * sizeof(ItemPointerData));
	Datum *values = palloc(count * width * sizeof(Datum));
	bool *nulls = palloc(count * width);
	bool pushed = snapshot_push(true);

	for (int i = 0; i < count; i++)
	{
		row_encode(table, (char *) rows + i * size, &values[i * width],
				   &nulls[i * width]);
		slots[i] = MakeSingleTupleTableSlot(desc, &TTSOpsHeapTuple);
		ExecStoreHeapTuple(row_form(table, heap, &values[i * width],
									&nulls[i * width]),
						   slots[i], true);
	}
	heap_multi_insert(heap, slots, count, GetCurrentCommandId(true), 0,
					  nullptr);
	snapshot_pop(pushed);
	for (int i = 0; i < count; i++)
		tids[i] = slots[i]->tts_tid;
	table_index(table, heap, count, tids, values, nulls);
	table_close(heap, NoLock);
}

/* The caller has locked the row, or added it in this transaction. */
void
table_change(Table *table, void *row)
{
	table_write(table, row, true);
}

/* Adds a row that has no position yet, and changes one that has. */
void
table_save(Table *table, void *row)
{
	if (ItemPointerIsValid((ItemPointer) row))
		table_change(table, row);
	else
		table_add(table, row);
}

/*
 * Returns false if another transaction changed or removed the row first.  The caller has
 * a snapshot, unless the row came from table_fetch.
 */
bool
table_remove(Table *table, ItemPointer tid)
{
	Relation heap = table_use(table, RowExclusiveLock);
	TM_FailureData failure;
	TM_Result result;
	bool pushed = snapshot_push(false);

	CommandCounterIncrement();
	result = heap_delete(heap, tid, GetCurrentCommandId(true), InvalidSnapshot,
						 true, &failure, false);
	snapshot_pop(pushed);
	table_close(heap, NoLock);
	return result == TM_Ok;
}

/*
 * Reads the row at a position where it once was, if a live one is there now.
 * It may be another row.  This takes no snapshot, so it passes over a row with
 * values in the TOAST table.
 */
bool
table_fetch(Table *table, ItemPointer tid, void *row)
{
	Relation heap = table_use(table, RowExclusiveLock);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	bool found;

	/* VACUUM FULL may have made the table shorter. */
	if (ItemPointerGetBlockNumber(tid) >= table->nblocks)
		table->nblocks = RelationGetNumberOfBlocks(heap);

	found = ItemPointerGetBlockNumber(tid) < table->nblocks &&
			heap_fetch(heap, SnapshotSelf, &tuple, &buffer, false);
	if (found)
	{
		found = !HeapTupleHasExternal(&tuple);
		if (found)
			row_decode(table, heap, &tuple, row);
		ReleaseBuffer(buffer);
	}
	table_close(heap, NoLock);
	return found;
}

/*
 * Locks a row that was read before, and reads its latest version, whatever the
 * isolation level.  Returns false if it has been removed.
 */
bool
table_lock(Table *table, void *row)
{
	Relation heap = table_use(table, RowExclusiveLock);
	TupleTableSlot *slot = table_slot_create(heap, nullptr);
	ItemPointerData tid = *(ItemPointer) row;
	TM_FailureData failure;
	TM_Result result;

	CommandCounterIncrement();
	result = table_tuple_lock(heap, &tid, SnapshotAny, slot,
							  GetCurrentCommandId(true), LockTupleExclusive,
							  LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							  &failure);
	if (result == TM_Ok)
	{
		HeapTuple tuple = ExecFetchSlotHeapTuple(slot, false, nullptr);
		bool pushed = snapshot_push(HeapTupleHasExternal(tuple));

		row_decode(table, heap, tuple, row);
		snapshot_pop(pushed);
	}
	ExecDropSingleTupleTableSlot(slot);
	table_close(heap, NoLock);
	return result == TM_Ok;
}

/*
 * Keeps a row from being removed or locked until the transaction ends.  Returns
 * false, without waiting, if someone has got there first.
 */
bool
table_pin(Table *table, ItemPointer tid)
{
	Relation heap = table_use(table, RowExclusiveLock);
	HeapTupleData tuple = {.t_self = *tid};
	TM_FailureData failure;
	TM_Result result;
	Buffer buffer;

	result =
		heap_lock_tuple(heap, &tuple, GetCurrentCommandId(true), LockTupleShare,
						LockWaitSkip, false, &buffer, &failure);
	ReleaseBuffer(buffer);
	table_close(heap, NoLock);
	return result == TM_Ok;
}

/* Copies the row's header.  Returns false if it is no longer live. */
bool
table_peek(Table *table, const ItemPointerData *tid, HeapTupleHeader header)
{
	Relation heap = table_use(table, RowExclusiveLock);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer buffer;
	bool live = heap_fetch(heap, SnapshotSelf, &tuple, &buffer, false);

	if (live)
	{
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		memcpy(header, tuple.t_data, SizeofHeapTupleHeader);
		UnlockReleaseBuffer(buffer);
	}
	table_close(heap, NoLock);
	return live;
}
