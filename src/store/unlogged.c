/*
 * unlogged.c
 *		Evidence that a crash has emptied unlogged tables under a job.
 *
 * The rows have no unique key, so workers that record the same job at once do
 * not wait for each other.
 */
#include "postgres.h"

#include "store/table.h"
#include "store/unlogged.h"

typedef struct Row
{
	ItemPointerData tid;
	int64 job;
} Row;

static const Column columns[] = {REQUIRED(INT64, Row, job)};

static Table uses = TABLE("unlogged_use", columns);
static Table canaries = TABLE("unlogged_canary", columns);

static TableScan *
scan_rows(TableScan *scan, Table *table, int64 job)
{
	scan_begin(scan, table, ForwardScanDirection);
	scan_where_id(scan, offsetof(Row, job), job);
	return scan;
}

static bool
has_row(Table *table, int64 job)
{
	TableScan scan;

	return scan_first(scan_rows(&scan, table, job), nullptr);
}

void
unlogged_record_use(int64 job)
{
	Row row = {.job = job};

	if (has_row(&uses, job))
		return;
	table_add(&uses, &row);
	table_add(&canaries, &row);
}

bool
unlogged_was_lost(int64 job)
{
	/* Asked again, in case both were forgotten between the two looks. */
	return has_row(&uses, job) && !has_row(&canaries, job) &&
		   has_row(&uses, job);
}

void
unlogged_forget(int64 job)
{
	TableScan scan;

	if (scan_remove(scan_rows(&scan, &uses, job), PG_INT64_MAX) > 0)
		scan_remove(scan_rows(&scan, &canaries, job), PG_INT64_MAX);
}
