/*
 * task.c
 *		The table of tasks that have not succeeded.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "store/table.h"
#include "store/task.h"

#define FIELD(name) offsetof(Task, name)

static const Column columns[] = {
	REQUIRED(INT64, Task, job),			REQUIRED(INT64, Task, id),
	NULLABLE(VARLENA, Task, args),		NULLABLE(CHAR, Task, state),
	NULLABLE(BOOL, Task, ran),			NULLABLE(INT32, Task, attempts),
	NULLABLE(INT32, Task, errors),		NULLABLE(INT32, Task, setbacks),
	NULLABLE(INT32, Task, crashes),		NULLABLE(INT64, Task, due),
	NULLABLE(INT64, Task, rows),		NULLABLE(INT64, Task, started_at),
	NULLABLE(INT64, Task, finished_at), NULLABLE(TEXT, Task, label),
	NULLABLE(VARLENA, Task, notices),	FAILURE_COLUMNS(Task),
};

static Table tasks = TABLE("task", columns);

static Table *
table_of(const Job *job)
{
	return &tasks;
}

static void
scan_by_job(Scan *scan, const Job *job)
{
	scan_begin(scan, table_of(job), ForwardScanDirection);
	scan_where_id(scan, FIELD(job), job->id);
}

static void
scan_by_state(Scan *scan, const Job *job, TaskState state)
{
	Assert(state != TASK_READY);
	scan_by_job(scan, job);
	scan_where(scan, FIELD(state), BTEqualStrategyNumber,
			   CharGetDatum((char) state));
}

/* For a new task, one that was just deleted, or one that is locked. */
void
task_save(const Job *job, Task *task)
{
	if (ItemPointerIsValid(&task->tid))
		table_change(table_of(job), task);
	else
		table_add(table_of(job), task);
}

void
task_insert_many(const Job *job, Task *batch, int count)
{
	table_add_many(table_of(job), batch, sizeof(Task), count);
}

/* Returns false if someone has changed the task since it was read. */
bool
task_delete(const Job *job, Task *task)
{
	if (ItemPointerIsValid(&task->tid) &&
		!table_remove(table_of(job), &task->tid))
		return false;
	ItemPointerSetInvalid(&task->tid);
	return true;
}

int64
task_delete_some(const Job *job, int64 limit)
{
	Scan scan;

	scan_by_job(&scan, job);
	return scan_remove(&scan, limit);
}

/* The quick way to a task.  If it fails, task_find may still succeed. */
bool
task_fetch(const Job *job, const Ticket *ticket, Task *task)
{
	ItemPointerData tid = ticket->tid;

	return ItemPointerIsValid(&tid) && table_fetch(table_of(job), &tid, task) &&
		   task->job == job->id && task->id == ticket->id;
}

bool
task_find(const Job *job, int64 id, Task *task)
{
	Scan scan;

	scan_by_job(&scan, job);
	scan_where_id(&scan, FIELD(id), id);
	return scan_first(&scan, task);
}

/* As task_find, and the task is ours to change until the transaction ends. */
bool
task_lock(const Job *job, int64 id, Task *task)
{
	/* A worker may delete the row and insert another for the same task. */
	while (task_find(job, id, task))
		if (table_lock(table_of(job), task))
			return true;
	return false;
}

/* Tickets for the tasks from first to last that need a worker. */
int
task_read_tickets(const Job *job, int64 first, int64 last, Ticket *tickets,
				  int limit)
{
	int count = 0;
	Scan scan;

	scan_by_job(&scan, job);
	scan_where(&scan, FIELD(id), BTGreaterEqualStrategyNumber,
			   Int64GetDatum(first));
	scan_where(&scan, FIELD(id), BTLessEqualStrategyNumber,
			   Int64GetDatum(last));
	while (count < limit && scan_next(&scan, NULL))
		if (task_needs_worker(DatumGetChar(scan_column(&scan, FIELD(state)))))
			tickets[count++] =
				(Ticket){DatumGetInt64(scan_column(&scan, FIELD(id))),
						 scan.tuple->t_self};
	scan_end(&scan);
	return count;
}

/*
 * Calls the visitor until it returns false.  It may change tasks, and runs in a
 * memory context that lasts for one task.
 */
void
task_visit(const Job *job, TaskState state, TaskVisitor visitor, void *arg)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout visit",
							  ALLOCSET_DEFAULT_SIZES);
	bool more = true;
	Scan scan;

	scan_by_state(&scan, job, state);
	while (more && scan_next(&scan, NULL))
	{
		MemoryContext outer = MemoryContextSwitchTo(scratch);
		Task task;

		row_decode(scan.table, scan.heap, scan.tuple, &task);
		more = visitor(job, &task, arg);
		MemoryContextSwitchTo(outer);
		MemoryContextReset(scratch);
	}
	scan_end(&scan);
	MemoryContextDelete(scratch);
}

bool
task_first(const Job *job, TaskState state, Task *task)
{
	Scan scan;

	scan_by_state(&scan, job, state);
	return scan_first(&scan, task);
}

int64
task_count(const Job *job, TaskState state)
{
	Scan scan;

	scan_by_state(&scan, job, state);
	return scan_count(&scan);
}

int64
task_count_all(const Job *job)
{
	Scan scan;

	scan_by_job(&scan, job);
	return scan_count(&scan);
}
