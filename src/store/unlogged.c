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

typedef struct Mark
{
	ItemPointerData tid;
	int64 job;
} Mark;

static const Column columns[] = {REQUIRED(INT64, Mark, job)};

static Table uses = TABLE("unlogged_use", columns);
static Table canaries = TABLE("unlogged_canary", columns);

static Scan *
scan_marks(Scan *scan, Table *table, int64 job)
{
	scan_begin(scan, table, ForwardScanDirection);
	scan_where_id(scan, offsetof(Mark, job), job);
	return scan;
}

static bool
is_marked(Table *table, int64 job)
{
	Scan scan;

	return scan_first(scan_marks(&scan, table, job), NULL);
}

void
unlogged_record_use(int64 job)
{
	Mark mark = {.job = job};

	if (is_marked(&uses, job))
		return;
	table_add(&uses, &mark);
	table_add(&canaries, &mark);
}

bool
unlogged_was_lost(int64 job)
{
	/* Asked again, in case both were forgotten between the two looks. */
	return is_marked(&uses, job) && !is_marked(&canaries, job) &&
		   is_marked(&uses, job);
}

void
unlogged_forget(int64 job)
{
	Scan scan;

	if (scan_remove(scan_marks(&scan, &uses, job), PG_INT64_MAX) > 0)
		scan_remove(scan_marks(&scan, &canaries, job), PG_INT64_MAX);
}
