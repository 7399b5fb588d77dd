/*
 * row.c
 *		Conversion between a row's struct and its columns.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "store/store.h"
#include "store/table.h"

static Datum
interval_datum(int64 microseconds)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = microseconds;
	return IntervalPGetDatum(interval);
}

/* Returns 0 for a zero field, whatever its type. */
static Datum
field_encode(ColumnType type, const void *field)
{
	switch (type)
	{
		case COLUMN_BOOL:
			return BoolGetDatum(*(const bool *) field);
		case COLUMN_CHAR:
			return CharGetDatum(*(const char *) field);
		case COLUMN_INT32:
			return Int32GetDatum(*(const int32 *) field);
		case COLUMN_INT64:
		case COLUMN_COUNT:
			return Int64GetDatum(*(const int64 *) field);
		case COLUMN_FLOAT8:
			return Float8GetDatum(*(const double *) field);
		case COLUMN_INTERVAL:
			if (*(const int64 *) field == 0)
				return 0;
			return interval_datum(*(const int64 *) field);
		case COLUMN_SQLSTATE:
			if (*(const int *) field == 0)
				return 0;
			return CStringGetTextDatum(unpack_sql_state(*(const int *) field));
		case COLUMN_TEXT:
			if (*(char *const *) field == nullptr)
				return 0;
			return CStringGetTextDatum(*(char *const *) field);
		case COLUMN_VARLENA:
			return PointerGetDatum(*(void *const *) field);
	}
	pg_unreachable();
}

static void
field_decode(ColumnType type, Datum value, bool null, void *field)
{
	if (null)
		value = 0;

	switch (type)
	{
		case COLUMN_BOOL:
			*(bool *) field = DatumGetBool(value);
			break;
		case COLUMN_CHAR:
			*(char *) field = DatumGetChar(value);
			break;
		case COLUMN_INT32:
			*(int32 *) field = DatumGetInt32(value);
			break;
		case COLUMN_INT64:
			*(int64 *) field = DatumGetInt64(value);
			break;
		case COLUMN_COUNT:
			*(int64 *) field = null ? -1 : DatumGetInt64(value);
			break;
		case COLUMN_FLOAT8:
			*(double *) field = DatumGetFloat8(value);
			break;
		case COLUMN_INTERVAL:
			*(int64 *) field = null ? 0 : DatumGetIntervalP(value)->time;
			break;
		case COLUMN_SQLSTATE:
			*(int *) field =
				null ? 0 : sqlstate_pack(TextDatumGetCString(value));
			break;
		case COLUMN_TEXT:
			*(char **) field = null ? nullptr : TextDatumGetCString(value);
			break;
		case COLUMN_VARLENA:
			*(void **) field = null ? nullptr : PG_DETOAST_DATUM_COPY(value);
			break;
	}
}

void
row_encode(const Table *table, const void *row, Datum *values, bool *nulls)
{
	static_assert(FLOAT8PASSBYVAL, "pg_fanout needs a 64-bit build");

	for (int i = 0; i < table->ncolumns; i++)
	{
		const Column *column = &table->columns[i];
		int64 absent = column->type == COLUMN_COUNT ? -1 : 0;

		values[i] =
			field_encode(column->type, (const char *) row + column->offset);
		nulls[i] = column->nullable && DatumGetInt64(values[i]) == absent;
	}
}

/*
 * NULLs at the end are left off, as if those columns had been added later.  A new
 * task then has three columns and needs no bitmap.
 */
HeapTuple
row_form(Table *table, Relation heap, Datum *values, bool *nulls)
{
	int count = table->ncolumns;

	while (nulls[count - 1])
		count--;
	if (!table->prefixes[count])
	{
		MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
		TupleDesc prefix = CreateTemplateTupleDesc(count);

		for (AttrNumber column = 1; column <= (AttrNumber) count; column++)
			TupleDescCopyEntry(prefix, column, RelationGetDescr(heap), column);
		table->prefixes[count] = prefix;
		MemoryContextSwitchTo(outer);
	}
	return heap_form_tuple(table->prefixes[count], values, nulls);
}

/* What the struct points to is copied into the current memory context. */
void
row_decode(const Table *table, Relation heap, HeapTuple tuple, void *row)
{
	Datum values[TABLE_MAX_COLUMNS];
	bool nulls[TABLE_MAX_COLUMNS];

	heap_deform_tuple(tuple, RelationGetDescr(heap), values, nulls);
	*(ItemPointer) row = tuple->t_self;
	for (int i = 0; i < table->ncolumns; i++)
		field_decode(table->columns[i].type, values[i], nulls[i],
					 (char *) row + table->columns[i].offset);
}
