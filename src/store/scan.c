/*
 * scan.c
 *		Index scans of our tables.
 *
 * A scan sees everything committed before it and everything that this
 * transaction has written, whatever the isolation level.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "store/store.h"
#include "store/table.h"

static Snapshot moment;

/*
 * A new snapshot that, like those for the catalogs, does not count as the
 * transaction's first: SET TRANSACTION may still follow.
 */
Snapshot
store_snapshot(void)
{
	InvalidateCatalogSnapshot();
	return GetCatalogSnapshot(InvalidOid);
}

/* All scans that the function makes see the tables at one moment. */
void
store_at_one_moment(void (*function)(void *arg), void *arg)
{
	Assert(!moment);
	CommandCounterIncrement();
	moment = RegisterSnapshot(store_snapshot());
	PG_TRY();
	{
		function(arg);
		UnregisterSnapshot(moment);
	}
	PG_FINALLY();
	{
		moment = nullptr;
	}
	PG_END_TRY();
}

static AttrNumber
field_column(const Table *table, size_t field)
{
	for (int i = 0; i < table->ncolumns; i++)
		if (table->columns[i].offset == field)
			return (AttrNumber) (i + 1);
	elog(ERROR, "table \"%s\" has no field at %zu", table->name, field);
}

static RegProcedure
comparison(ColumnType type, StrategyNumber strategy)
{
	static const RegProcedure int32s[] = {F_INT4LT, F_INT4LE, F_INT4EQ,
										  F_INT4GE, F_INT4GT};
	static const RegProcedure int64s[] = {F_INT8LT, F_INT8LE, F_INT8EQ,
										  F_INT8GE, F_INT8GT};

	if (type == COLUMN_INT32)
		return int32s[strategy - BTLessStrategyNumber];
	if (type == COLUMN_INT64)
		return int64s[strategy - BTLessStrategyNumber];
	Assert(strategy == BTEqualStrategyNumber);
	return type == COLUMN_CHAR ? F_CHAREQ : F_TEXTEQ;
}

static bool
index_serves(const TableIndex *index, const TableScan *scan)
{
	bool covered = !index->only_if;
	int position = 0;

	for (int i = 0; i < scan->nkeys; i++)
	{
		AttrNumber column = scan->keys[i].sk_attno;

		if (i > 0 && column != scan->keys[i - 1].sk_attno)
			position++;
		if (position == index->nkeys || index->keys[position] != column)
			return false;
		covered |= column == index->only_if;
	}
	return covered && index->valid;
}

static void
scan_open(TableScan *scan, Snapshot dirty)
{
	Table *table = scan->table;

	scan->heap = table_use(table, AccessShareLock);
	for (int i = 0; i < table->nindexes && !scan->index; i++)
		if (index_serves(&table->indexes[i], scan))
			scan->index = index_open(table->indexes[i].oid, AccessShareLock);
	if (!scan->index)
		elog(ERROR, "table \"%s\" lacks an index", table->name);

	CommandCounterIncrement();
	scan->snapshot = RegisterSnapshot(moment ? moment : store_snapshot());
	scan->desc = systable_beginscan_ordered(scan->heap, scan->index,
											dirty ? dirty : scan->snapshot,
											scan->nkeys, scan->keys);
}

void
scan_begin(TableScan *scan, Table *table, ScanDirection direction)
{
	scan->table = table;
	scan->direction = direction;
	scan->nkeys = 0;
	scan->index = nullptr;
}

/* Columns are named by the offsets of their fields. */
void
scan_where(TableScan *scan, size_t field, StrategyNumber strategy, Datum value)
{
	AttrNumber column = field_column(scan->table, field);

	Assert(scan->nkeys < lengthof(scan->keys));
	ScanKeyInit(&scan->keys[scan->nkeys++], column, strategy,
				comparison(scan->table->columns[column - 1].type, strategy),
				value);
}

void
scan_where_id(TableScan *scan, size_t field, int64 id)
{
	scan_where(scan, field, BTEqualStrategyNumber, Int64GetDatum(id));
}

void
scan_where_text(TableScan *scan, size_t field, const char *text)
{
	scan_where(scan, field, BTEqualStrategyNumber, CStringGetTextDatum(text));
}

/* A transaction that is inserting, or deleting, a row that the scan is for. */
static TransactionId
scan_find_writer(const TableScan *scan, bool deletions)
{
	TableScan probe = *scan;
	SnapshotData dirty = {.snapshot_type = SNAPSHOT_DIRTY};
	TransactionId writer = InvalidTransactionId;

	scan_open(&probe, &dirty);
	while (!TransactionIdIsValid(writer) && scan_next(&probe, nullptr))
		writer = TransactionIdIsValid(dirty.xmin) || !deletions ? dirty.xmin
																: dirty.xmax;
	scan_end(&probe);
	return writer;
}

/*
 * For inserting a row unless a new scan finds one: waits for those who are
 * inserting such a row, and keeps others from it until scan_unreserve.  The lock
 * is brief, so a transaction may do this any number of times.
 */
void
scan_reserve(const TableScan *scan, uint32 hash, bool deletions)
{
	for (;;)
	{
		TransactionId writer;

		LockDatabaseObject(table_oid(scan->table), hash, 0, ExclusiveLock);
		writer = scan_find_writer(scan, deletions);
		if (!TransactionIdIsValid(writer))
			return;
		scan_unreserve(scan, hash);
		XactLockTableWait(writer, nullptr, nullptr, XLTW_None);
	}
}

void
scan_unreserve(const TableScan *scan, uint32 hash)
{
	UnlockDatabaseObject(table_oid(scan->table), hash, 0, ExclusiveLock);
}

/* With a NULL row, nothing is decoded: scan_column reads single columns. */
bool
scan_next(TableScan *scan, void *row)
{
	CHECK_FOR_INTERRUPTS();
	if (!scan->index)
		scan_open(scan, nullptr);
	scan->tuple = systable_getnext_ordered(scan->desc, scan->direction);
	if (scan->tuple && row)
		row_decode(scan->table, scan->heap, scan->tuple, row);
	return scan->tuple != nullptr;
}

/* A column of the current row, or 0 for NULL. */
Datum
scan_column(TableScan *scan, size_t field)
{
	bool null;

	return heap_getattr(scan->tuple, field_column(scan->table, field),
						RelationGetDescr(scan->heap), &null);
}

/* Keeps the table's lock, so that the rows stay where they were seen. */
void
scan_end(TableScan *scan)
{
	if (!scan->index)
		return;
	systable_endscan_ordered(scan->desc);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, AccessShareLock);
	table_close(scan->heap, NoLock);
}

/* This and the functions below end the scan. */
bool
scan_first(TableScan *scan, void *row)
{
	bool found = scan_next(scan, row);

	scan_end(scan);
	return found;
}

/* At most "limit" rows, whose structs have that size. */
List *
scan_list(TableScan *scan, size_t size, int limit)
{
	List *list = NIL;

	while (list_length(list) < limit && scan_next(scan, nullptr))
	{
		list = lappend(list, palloc0(size));
		row_decode(scan->table, scan->heap, scan->tuple, llast(list));
	}
	scan_end(scan);
	return list;
}

int64
scan_count(TableScan *scan)
{
	int64 count = 0;

	while (scan_next(scan, nullptr))
		count++;
	scan_end(scan);
	return count;
}

/* Removes at most "limit" rows, and returns how many it met. */
int64
scan_remove(TableScan *scan, int64 limit)
{
	int64 count = 0;

	for (; count < limit && scan_next(scan, nullptr); count++)
		table_remove(scan->table, &scan->tuple->t_self);
	scan_end(scan);
	return count;
}
