/*
 * batch.c
 *		Storing the requests of one statement a page at a time.
 *
 * A statement that enqueues many requests has them kept here, and inserted in
 * batches.  None is left when the executor returns, so the next statement sees them
 * all, and they are written in the subtransaction that made them.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "utils/memutils.h"

#include "compat.h"
#include "kinds/kinds.h"
#include "kinds/queue/queue.h"

constexpr int BATCH_AFTER = 32; /* requests in one command */
constexpr int BATCH_SIZE = 256;
constexpr int MAX_REQUEST_BYTES = 1024;

typedef struct Batch
{
	MemoryContext context;
	SubTransactionId subxact;
	const Job *job;
	Task tasks[BATCH_SIZE];
	int count;
} Batch;

static ExecutorRun_hook_type next_run_hook;
static Batch *batch; /* in the subtransaction's memory, or NULL */

/* The latest requests in a row from one command to one queue */
static const Job *streak_job;
static CommandId streak_command;
static int64 streak;

static void
batch_flush(void)
{
	MemoryContext outer;

	if (!batch || batch->subxact != GetCurrentSubTransactionId() ||
		IsInParallelMode())
		return;

	outer = MemoryContextSwitchTo(batch->context);
	task_insert_many(batch->job, batch->tasks, batch->count);
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(batch->context);
	batch = nullptr;
}

static bool
batch_is_worthwhile(const Job *job, const Task *task)
{
	CommandId command = GetCurrentCommandId(true);

	streak = job == streak_job && command == streak_command ? streak + 1 : 0;
	streak_job = job;
	streak_command = command;
	return streak >= BATCH_AFTER &&
		   (!task->args || VARSIZE(task->args) <= MAX_REQUEST_BYTES) &&
		   (!batch || (batch->job == job &&
					   batch->subxact == GetCurrentSubTransactionId()));
}

/* The job must last until the transaction ends. */
void
queue_insert(const Job *job, Task *task)
{
	Task *copy;

	if (!batch_is_worthwhile(job, task))
	{
		task_save(job, task);
		return;
	}

	if (!batch)
	{
		MemoryContext context =
			AllocSetContextCreate(CurTransactionContext, "pg_fanout requests",
								  ALLOCSET_DEFAULT_SIZES);

		batch = MemoryContextAlloc(context, sizeof(Batch));
		batch->context = context;
		batch->subxact = GetCurrentSubTransactionId();
		batch->job = job;
		batch->count = 0;
	}
	copy = &batch->tasks[batch->count];
	*copy = *task;
	if (task->args)
		copy->args =
			memcpy(MemoryContextAlloc(batch->context, VARSIZE(task->args)),
				   task->args, VARSIZE(task->args));
	if (++batch->count == BATCH_SIZE)
		batch_flush();
}

static void
batch_on_run(QueryDesc *query, RUN_PARAMETERS)
{
	(next_run_hook ? next_run_hook : standard_ExecutorRun)(query,
														   RUN_ARGUMENTS);
	batch_flush();
}

/* Expressions are evaluated outside the executor too, as by COPY. */
static void
batch_on_xact(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		batch_flush();
	batch = nullptr;
	streak_job = nullptr;
}

static void
batch_on_subxact(SubXactEvent event, SubTransactionId subxact,
				 SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_PRE_COMMIT_SUB)
		batch_flush();
	else if (event == SUBXACT_EVENT_ABORT_SUB && batch &&
			 batch->subxact >= subxact)
		batch = nullptr;
}

void
queue_init(void)
{
	next_run_hook = ExecutorRun_hook;
	ExecutorRun_hook = batch_on_run;
	RegisterXactCallback(batch_on_xact, nullptr);
	RegisterSubXactCallback(batch_on_subxact, nullptr);
}

/* Before the queue is closed or dropped, by the very statement that fills it. */
void
queue_require_stored(void)
{
	batch_flush();
	if (batch)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg(
				"cannot close or drop a queue while an outer statement is enqueueing"));
}
