/*
 * history.c
 *		The table of tasks that have succeeded.  sql/store.sql explains lanes.
 */
#include "postgres.h"

#include "store/history.h"
#include "store/table.h"

typedef struct Entry
{
	ItemPointerData tid;
	int32 lane;
	Tally tally;
	Task task;
} Entry;

#define FIELD(name) offsetof(Entry, name)

static const Column columns[] = {
	REQUIRED(INT64, Entry, task.job),
	REQUIRED(INT64, Entry, tally.tasks),
	REQUIRED(INT32, Entry, lane),
	REQUIRED(INT32, Entry, task.attempts),
	REQUIRED(INT64, Entry, tally.rows),
	REQUIRED(INT64, Entry, task.id),
	REQUIRED(INT64, Entry, task.rows),
	NULLABLE(INT64, Entry, task.started_at),
	REQUIRED(INT64, Entry, task.finished_at),
	NULLABLE(VARLENA, Entry, task.args),
	NULLABLE(TEXT, Entry, task.label),
	NULLABLE(VARLENA, Entry, task.notices),
};

static Table history = TABLE("history", columns);

/* Adds the task to a lane that has this tally, and to the tally. */
void
history_append(const Task *task, int lane, Tally *tally)
{
	Entry entry = {.lane = lane, .task = *task};

	tally->tasks++;
	tally->rows += task->rows;
	entry.tally = *tally;
	table_add(&history, &entry);
}

/* The last entry of the highest lane that compares so with "lane". */
static bool
history_last(int64 job, StrategyNumber strategy, int lane, Entry *entry)
{
	bool found;
	Scan scan;

	scan_begin(&scan, &history, BackwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	scan_where(&scan, FIELD(lane), strategy, Int32GetDatum(lane));
	found = scan_next(&scan, NULL);
	if (found)
	{
		entry->lane = DatumGetInt32(scan_column(&scan, FIELD(lane)));
		entry->tally.tasks =
			DatumGetInt64(scan_column(&scan, FIELD(tally.tasks)));
		entry->tally.rows =
			DatumGetInt64(scan_column(&scan, FIELD(tally.rows)));
	}
	scan_end(&scan);
	return found;
}

Tally
history_tally_lane(int64 job, int lane)
{
	Entry last = {0};

	history_last(job, BTEqualStrategyNumber, lane, &last);
	return last.tally;
}

Tally
history_tally(int64 job)
{
	Entry last = {.lane = PG_INT32_MAX};
	Tally total = {0};

	while (history_last(job, BTLessStrategyNumber, last.lane, &last))
	{
		total.tasks += last.tally.tasks;
		total.rows += last.tally.rows;
	}
	return total;
}

/* Removes these positions of a lane.  Its last entry must stay. */
void
history_trim(int64 job, int lane, int64 first, int64 last)
{
	Scan scan;

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	scan_where(&scan, FIELD(lane), BTEqualStrategyNumber, Int32GetDatum(lane));
	scan_where(&scan, FIELD(tally.tasks), BTGreaterEqualStrategyNumber,
			   Int64GetDatum(first));
	scan_where(&scan, FIELD(tally.tasks), BTLessEqualStrategyNumber,
			   Int64GetDatum(last));
	scan_remove(&scan, PG_INT64_MAX);
}

int64
history_delete_some(int64 job, int64 limit)
{
	Scan scan;

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	return scan_remove(&scan, limit);
}
