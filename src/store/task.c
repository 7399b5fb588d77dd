/*
 * task.c
 *		The table of tasks that have not succeeded.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/multixact.h"
#include "catalog/dependency.h"
#include "catalog/pg_class.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "utils/fmgrprotos.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "store/table.h"
#include "store/task.h"

#define FIELD(name) offsetof(Task, name)

static const Column columns[] = {
	REQUIRED(INT64, Task, job),		   REQUIRED(INT64, Task, id),
	NULLABLE(VARLENA, Task, args),	   NULLABLE(CHAR, Task, state),
	NULLABLE(BOOL, Task, ran),		   NULLABLE(BOOL, Task, reported),
	NULLABLE(INT32, Task, phase),	   NULLABLE(INT32, Task, attempts),
	NULLABLE(INT32, Task, errors),	   NULLABLE(INT32, Task, setbacks),
	NULLABLE(INT32, Task, crashes),	   NULLABLE(INT32, Task, blockers),
	NULLABLE(INT32, Task, flags),	   NULLABLE(INT32, Task, shape),
	NULLABLE(INT64, Task, due),		   NULLABLE(INT64, Task, chain),
	NULLABLE(INT64, Task, token),	   NULLABLE(INT64, Task, rows),
	NULLABLE(INT64, Task, started_at), NULLABLE(INT64, Task, finished_at),
	NULLABLE(TEXT, Task, label),	   NULLABLE(VARLENA, Task, notices),
	NULLABLE(VARLENA, Task, cause),	   FAILURE_COLUMNS(Task),
};

static Table tasks = TABLE("task", columns);

/* A job's own table, which inherits from the common one. */
typedef struct OwnTable
{
	int64 job;
	char name[NAMEDATALEN];
	Table table;
} OwnTable;

static Table *
table_of(const Job *job)
{
	static HTAB *own_tables;
	OwnTable *own;
	bool found;

	if (!job->own_table)
		return &tasks;

	if (!own_tables)
		own_tables = hash_create("pg_fanout task tables", 8,
								 &(HASHCTL){.keysize = sizeof(int64),
											.entrysize = sizeof(OwnTable)},
								 HASH_ELEM | HASH_BLOBS);
	own = hash_search(own_tables, &job->id, HASH_ENTER, &found);
	if (!found)
	{
		snprintf(own->name, NAMEDATALEN, "task_" INT64_FORMAT, job->id);
		own->table = (Table) TABLE(own->name, columns);
	}
	return &own->table;
}

/* The caller saves the job, and has checked its right to the tablespace. */
void
task_create_table(Job *job, const char *tablespace)
{
	ObjectAddress own;
	ObjectAddress common;

	job->own_table = true;
	OidFunctionCall2(store_function("create_task_table"),
					 DirectFunctionCall1(namein,
										 CStringGetDatum(table_of(job)->name)),
					 DirectFunctionCall1(namein, CStringGetDatum(tablespace)));

	/* Not a member of the extension, so that it is dumped; but it goes with it. */
	ObjectAddressSet(own, RelationRelationId, table_oid(table_of(job)));
	ObjectAddressSet(common, RelationRelationId, table_oid(&tasks));
	recordDependencyOn(&own, &common, DEPENDENCY_AUTO);
}

/* Without "wait", a table that is in use stays.  The caller saves the job. */
void
task_drop_table(Job *job, bool wait)
{
	ObjectAddress own;

	ObjectAddressSet(own, RelationRelationId, table_oid(table_of(job)));
	if (!wait && !ConditionalLockRelationOid(own.objectId, AccessExclusiveLock))
		return;
	performDeletion(&own, DROP_RESTRICT, PERFORM_DELETION_INTERNAL);
	job->own_table = false;
}

int64
task_next_id(void)
{
	static Sequence sequence = {.name = "task_id"};

	return store_next_value(&sequence, job_store());
}

/* No id that task_next_id has given out is higher. */
int64
task_last_id(void)
{
	return store_last_value("task_id");
}

static void
scan_by_job(TableScan *scan, const Job *job)
{
	scan_begin(scan, table_of(job), ForwardScanDirection);
	scan_where_id(scan, FIELD(job), job->id);
}

static void
scan_between(TableScan *scan, int64 first, int64 last, ScanDirection direction)
{
	scan->direction = direction;
	scan_where(scan, FIELD(id), BTGreaterEqualStrategyNumber,
			   Int64GetDatum(first));
	scan_where(scan, FIELD(id), BTLessEqualStrategyNumber, Int64GetDatum(last));
}

static void
scan_by_state(TableScan *scan, const Job *job, TaskState state)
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
	table_save(table_of(job), task);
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
	TableScan scan;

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
	TableScan scan;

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
	TableScan scan;

	scan_by_job(&scan, job);
	scan_between(&scan, first, last, ForwardScanDirection);
	while (count < limit && scan_next(&scan, nullptr))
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
	TableScan scan;

	scan_by_state(&scan, job, state);
	while (more && scan_next(&scan, nullptr))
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
	TableScan scan;

	scan_by_state(&scan, job, state);
	return scan_first(&scan, task);
}

int64
task_count(const Job *job, TaskState state)
{
	TableScan scan;

	scan_by_state(&scan, job, state);
	return scan_count(&scan);
}

int64
task_count_all(const Job *job)
{
	TableScan scan;

	scan_by_job(&scan, job);
	return scan_count(&scan);
}

static void
scan_by_chain(TableScan *scan, const Job *job, const Task *task)
{
	scan_by_job(scan, job);
	scan_where_id(scan, FIELD(chain), task->chain);
}

/* The nearest before it that was not skipped, looking no lower than floor. */
bool
task_find_before(const Job *job, const Task *task, int64 floor, Task *found)
{
	bool exists;
	TableScan scan;

	scan_by_chain(&scan, job, task);
	scan_between(&scan, floor, task->id - 1, BackwardScanDirection);
	do
		exists = scan_next(&scan, found);
	while (exists && found->state == TASK_SKIPPED);
	scan_end(&scan);
	return exists;
}

/* The nearest after it that was not skipped, or 0. */
int64
task_id_after(const Job *job, const Task *task)
{
	int64 id = 0;
	TableScan scan;

	scan_by_chain(&scan, job, task);
	scan_between(&scan, task->id + 1, PG_INT64_MAX, ForwardScanDirection);
	while (id == 0 && scan_next(&scan, nullptr))
		if (DatumGetChar(scan_column(&scan, FIELD(state))) != TASK_SKIPPED)
			id = DatumGetInt64(scan_column(&scan, FIELD(id)));
	scan_end(&scan);
	return id;
}

/* Those that come after it and before the next that has failed. */
int64
task_count_held(const Job *job, const Task *task)
{
	int64 count = 0;
	char state = TASK_READY;
	TableScan scan;

	scan_by_chain(&scan, job, task);
	scan_between(&scan, task->id + 1, PG_INT64_MAX, ForwardScanDirection);
	while (state != TASK_FAILED && scan_next(&scan, nullptr))
	{
		state = DatumGetChar(scan_column(&scan, FIELD(state)));
		count += state != TASK_FAILED && state != TASK_SKIPPED;
	}
	scan_end(&scan);
	return count;
}

/* The transaction that last wrote a task, which the caller has just read. */
TransactionId
task_xmin(const Job *job, const Task *task)
{
	HeapTupleHeaderData header;

	if (!table_peek(table_of(job), &task->tid, &header))
		return InvalidTransactionId;
	return HeapTupleHeaderGetXmin(&header);
}

/* Does a transaction that enqueued a twin of the task have yet to end? */
bool
task_is_pinned(const Job *job, const Task *task)
{
	HeapTupleHeaderData header;

	if (!task->token || !table_peek(table_of(job), &task->tid, &header) ||
		(header.t_infomask & HEAP_XMAX_INVALID))
		return false;
	if (header.t_infomask & HEAP_XMAX_IS_MULTI)
		return MultiXactIdIsRunning(HeapTupleHeaderGetRawXmax(&header), true);
	return TransactionIdIsInProgress(HeapTupleHeaderGetRawXmax(&header));
}

/* A twin that no worker has, and that none can take until we commit; or 0. */
static int64
task_pin_twin(TableScan *scan, TaskTest is_twin, void *arg)
{
	int64 id = 0;
	Task other;

	while (id == 0 && scan_next(scan, &other))
		if (is_twin(&other, arg) && table_pin(scan->table, &other.tid))
			id = other.id;
	scan_end(scan);
	return id;
}

/*
 * Gives the task an id and inserts it, unless one with its token passes the test.
 * Returns the id of the one or the other.
 */
int64
task_insert_unique(const Job *job, Task *task, TaskTest is_twin, void *arg)
{
	Oid hash = (Oid) (task->token ^ job->id);
	int64 id;
	TableScan scan;

	scan_by_job(&scan, job);
	scan_where_id(&scan, FIELD(token), task->token);
	scan_reserve(&scan, hash, false);
	id = task_pin_twin(&scan, is_twin, arg);
	if (id == 0)
	{
		id = task->id = task_next_id();
		task_save(job, task);
	}
	scan_unreserve(&scan, hash);
	return id;
}

/* All of the job's Tasks, by id. */
List *
task_list(const Job *job)
{
	TableScan scan;

	scan_by_job(&scan, job);
	return scan_list(&scan, sizeof(Task), INT_MAX);
}
