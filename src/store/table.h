/*
 * table.h
 *		Rows of our tables as C structs.  Private to src/store.
 */
#ifndef FANOUT_TABLE_H
#define FANOUT_TABLE_H

#include "access/genam.h"
#include "access/htup.h"
#include "storage/itemptr.h"
#include "utils/relcache.h"

#define STORE_SCHEMA "fanout_store"
constexpr int TABLE_MAX_COLUMNS = 48;
constexpr int TABLE_MAX_INDEXES = 16;
constexpr int TABLE_MAX_KEYS = 4;

/* A column's SQL type, and the C type of its field. */
typedef enum ColumnType
{
	COLUMN_BOOL,	 /* boolean: bool */
	COLUMN_CHAR,	 /* "char": char */
	COLUMN_INT32,	 /* integer, oid, reg*: int32 */
	COLUMN_INT64,	 /* bigint, timestamptz: int64 */
	COLUMN_COUNT,	 /* bigint: int64, with -1 for NULL */
	COLUMN_FLOAT8,	 /* float8: double */
	COLUMN_INTERVAL, /* interval: int64 microseconds */
	COLUMN_SQLSTATE, /* text: int, as from MAKE_SQLSTATE */
	COLUMN_TEXT,	 /* text: char * */
	COLUMN_VARLENA	 /* arrays, jsonb: a pointer to the detoasted value */
} ColumnType;

typedef struct Column
{
	size_t offset;
	ColumnType type;
	bool nullable; /* a zero field is NULL */
} Column;

#define REQUIRED(type, row, field) {offsetof(row, field), COLUMN_##type, false}
#define NULLABLE(type, row, field) {offsetof(row, field), COLUMN_##type, true}
#define FAILURE_COLUMNS(row)                                                   \
	NULLABLE(SQLSTATE, row, failure.code),                                     \
		NULLABLE(TEXT, row, failure.message),                                  \
		NULLABLE(TEXT, row, failure.detail),                                   \
		NULLABLE(TEXT, row, failure.hint),                                     \
		NULLABLE(TEXT, row, failure.context)

typedef struct TableIndex
{
	Oid oid;
	bool valid;
	AttrNumber only_if; /* partial: has the rows where this is not NULL */
	int nkeys;
	AttrNumber keys[TABLE_MAX_KEYS];
} TableIndex;

/* A table whose rows are structs that begin with their ItemPointerData. */
typedef struct Table
{
	const char *name;
	const Column *columns;
	int ncolumns;
	TupleDesc prefixes[TABLE_MAX_COLUMNS + 1]; /* for so many columns */

	/* Looked up on first use, forgotten on invalidation. */
	Oid relid;
	uint64 generation;	 /* counts the look-ups */
	BlockNumber nblocks; /* it has at least so many */
	int nindexes;
	TableIndex indexes[TABLE_MAX_INDEXES];
	bool known;
	struct Table *next_known;
} Table;

#define TABLE(table_name, table_columns)                                       \
	{.name = (table_name),                                                     \
	 .columns = (table_columns),                                               \
	 .ncolumns = lengthof(table_columns)}

/*
 * An index scan under a snapshot of its own, taken when the first row is asked
 * for.  The conditions must name the leading columns of an index, in order.
 */
typedef struct TableScan
{
	Table *table;
	ScanDirection direction;
	int nkeys;
	ScanKeyData keys[TABLE_MAX_KEYS + 1];
	Relation heap;
	Relation index;
	Snapshot snapshot;
	SysScanDesc desc;
	HeapTuple tuple; /* the current row */
} TableScan;

/* table.c */
extern Oid table_oid(Table *table);
extern bool table_prune(Table *table, ItemPointer tid, uint64 generation);
extern Relation table_use(Table *table, LOCKMODE mode);
extern void table_add(Table *table, void *row);
extern void table_add_many(Table *table, void *rows, size_t size, int count);
extern void table_change(Table *table, void *row);
extern void table_save(Table *table, void *row);
extern bool table_remove(Table *table, ItemPointer tid);
extern bool table_fetch(Table *table, ItemPointer tid, void *row);
extern bool table_lock(Table *table, void *row);
extern bool table_pin(Table *table, ItemPointer tid);
extern bool table_peek(Table *table, const ItemPointerData *tid,
					   HeapTupleHeader header);

/* row.c */
extern void row_encode(const Table *table, const void *row, Datum *values,
					   bool *nulls);
extern HeapTuple row_form(Table *table, Relation heap, Datum *values,
						  bool *nulls);
extern void row_decode(const Table *table, Relation heap, HeapTuple tuple,
					   void *row);

/* scan.c */
extern void scan_begin(TableScan *scan, Table *table, ScanDirection direction);
extern void scan_where(TableScan *scan, size_t field, StrategyNumber strategy,
					   Datum value);
extern void scan_where_id(TableScan *scan, size_t field, int64 id);
extern void scan_where_text(TableScan *scan, size_t field, const char *text);
extern void scan_reserve(const TableScan *scan, uint32 hash, bool deletions);
extern void scan_unreserve(const TableScan *scan, uint32 hash);
extern bool scan_next(TableScan *scan, void *row);
extern Datum scan_column(TableScan *scan, size_t field);
extern void scan_end(TableScan *scan);
extern bool scan_first(TableScan *scan, void *row);
extern List *scan_list(TableScan *scan, size_t size, int limit);
extern int64 scan_count(TableScan *scan);
extern int64 scan_remove(TableScan *scan, int64 limit);

#endif
