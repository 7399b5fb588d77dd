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
	int64 position;
	Tally tally;
	Task task;
} Entry;

#define FIELD(name) offsetof(Entry, name)

static const Column columns[] = {
	REQUIRED(INT64, Entry, task.job),
	REQUIRED(INT64, Entry, position),
	REQUIRED(INT32, Entry, lane),
	REQUIRED(INT64, Entry, tally.tasks),
	REQUIRED(INT64, Entry, tally.rows),
	NULLABLE(INT64, Entry, task.id),
	NULLABLE(INT64, Entry, task.rows),
	NULLABLE(INT64, Entry, task.started_at),
	NULLABLE(INT64, Entry, task.finished_at),
	NULLABLE(INT32, Entry, task.attempts),
	NULLABLE(VARLENA, Entry, task.args),
	NULLABLE(TEXT, Entry, task.label),
	NULLABLE(VARLENA, Entry, task.notices),
};

static Table history = TABLE("history", columns);

/* A chain of HOT updates has to stay short, even if nothing can be pruned. */
constexpr int COUNTS_PER_POSITION = 64;
constexpr int TRIM_BATCH = 256;

/*
 * A task that is not listed leaves just a row with the lane's tally.  The next
 * task updates that row, which writes a third as much as a new entry would.
 */
void
history_append(Lane *lane, const Task *task, bool listed)
{
	Entry entry = {.tid = lane->counter,
				   .lane = lane->number,
				   .task.job = task->job};
	bool replace = ItemPointerIsValid(&entry.tid) &&
				   table_prune(&history, &entry.tid, lane->generation);

	if (listed)
		entry.task = *task;
	lane->tally.tasks++;
	lane->tally.rows += task->rows;
	if (!replace || lane->tally.tasks % COUNTS_PER_POSITION == 0)
		lane->position++;
	entry.position = lane->position;
	entry.tally = lane->tally;

	if (replace)
		table_change(&history, &entry);
	else
		table_add(&history, &entry);
	lane->counter = entry.tid;
	lane->generation = history.generation;
	if (listed)
		ItemPointerSetInvalid(&lane->counter);
}

/* The last entry of the highest lane that compares so with "lane". */
static bool
history_last(int64 job, StrategyNumber strategy, int lane, Entry *entry)
{
	bool found;
	TableScan scan;

	scan_begin(&scan, &history, BackwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	scan_where(&scan, FIELD(lane), strategy, Int32GetDatum(lane));
	found = scan_next(&scan, nullptr);
	if (found)
	{
		entry->lane = DatumGetInt32(scan_column(&scan, FIELD(lane)));
		entry->position = DatumGetInt64(scan_column(&scan, FIELD(position)));
		entry->tally.tasks =
			DatumGetInt64(scan_column(&scan, FIELD(tally.tasks)));
		entry->tally.rows =
			DatumGetInt64(scan_column(&scan, FIELD(tally.rows)));
	}
	scan_end(&scan);
	return found;
}

void
history_open(Lane *lane, int64 job, int number)
{
	Entry last = {};

	history_last(job, BTEqualStrategyNumber, number, &last);
	*lane = (Lane){.job = job,
				   .number = number,
				   .position = last.position,
				   .tally = last.tally};
}

Tally
history_tally(int64 job)
{
	Entry last = {.lane = PG_INT32_MAX};
	Tally total = {};

	while (history_last(job, BTLessStrategyNumber, last.lane, &last))
	{
		total.tasks += last.tally.tasks;
		total.rows += last.tally.rows;
	}
	return total;
}

/* Removes all but about so many of the lane's last entries. */
void
history_trim(Lane *lane, int keep)
{
	TableScan scan;

	if (lane->position - keep < lane->trimmed + TRIM_BATCH)
		return;

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), lane->job);
	scan_where(&scan, FIELD(lane), BTEqualStrategyNumber,
			   Int32GetDatum(lane->number));
	scan_where(&scan, FIELD(position), BTGreaterStrategyNumber,
			   Int64GetDatum(lane->trimmed));
	lane->trimmed = lane->position - keep;
	scan_where(&scan, FIELD(position), BTLessEqualStrategyNumber,
			   Int64GetDatum(lane->trimmed));
	scan_remove(&scan, PG_INT64_MAX);
}

/* The Tasks that are listed, in no order. */
List *
history_list(int64 job)
{
	List *tasks = NIL;
	ListCell *cell;
	TableScan scan;

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	foreach (cell, scan_list(&scan, sizeof(Entry), INT_MAX))
	{
		Task *task = &((Entry *) lfirst(cell))->task;

		task->state = TASK_SUCCEEDED;
		if (task->id)
			tasks = lappend(tasks, task);
	}
	return tasks;
}

/*
 * Takes successes back, for a job that is locked and has no other task under way.  Their
 * entries keep just the totals, and a lane of no worker's makes up for those.
 */
void
history_revoke(int64 job, const Bitmapset *tasks)
{
	Entry refund = {.lane = -1, .task.job = job};
	Entry entry;
	TableScan scan;

	if (bms_is_empty(tasks))
		return;
	history_last(job, BTEqualStrategyNumber, refund.lane, &refund);

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	while (scan_next(&scan, &entry))
	{
		if (!bms_is_member((int) entry.task.id, tasks))
			continue;
		refund.tally.tasks--;
		refund.tally.rows -= entry.task.rows;
		entry.task = refund.task;
		table_change(&history, &entry);
	}
	scan_end(&scan);

	refund.position++;
	table_add(&history, &refund);
}

int64
history_delete_some(int64 job, int64 limit)
{
	TableScan scan;

	scan_begin(&scan, &history, ForwardScanDirection);
	scan_where_id(&scan, FIELD(task.job), job);
	return scan_remove(&scan, limit);
}
