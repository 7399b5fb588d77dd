/*
 * waiter.c
 *		A backend's place among those that wait for a job.
 *
 * The deadlock detector does not know that a waiter waits for a job's workers,
 * so the waiter follows those edges itself.  A waiter that is a worker lends its
 * seat out meanwhile.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/fmgrprotos.h"

#include "engine/attempt.h"
#include "engine/crew.h"
#include "engine/pool.h"
#include "engine/process.h"
#include "engine/waiter.h"

constexpr int RESUME_POLL_MS = 10;

/* Others' processes, as for parallel queries, come and go. */
constexpr int STUCK_MS = 10000;

static TimestampTz stuck_since;

static Waiter *
my_waiter(void)
{
	return &shared->waiters[MyProc - ProcGlobal->allProcs];
}

void
waiter_enter(int64 job)
{
	JobKey key = shared_key(job);
	Waiter *waiter = my_waiter();

	shared_lock();
	*waiter = (Waiter){.proc = MyProc, .key = key};
	dlist_push_tail(&shared->waiting, &waiter->node);
	if (current_attempt)
	{
		JobSlot *awaited = slot_find(&key);
		Worker *me = current_attempt->worker;

		if (awaited)
			awaited->depth = Max(awaited->depth, me->slot->depth + 1);
		crew_set_state(me, WORKER_WAITING);
		shared_wake_launcher();
	}
	shared_unlock();
	stuck_since = 0;
}

/* Where slots are short, a job that someone waits for goes first. */
void
waiter_claim_slot(const Job *job)
{
	JobKey key = shared_key(job->id);
	JobSlot *slot;

	if (shared->swept)
		return;

	shared_lock();
	slot = slot_find(&key);
	if (!slot)
		slot = slot_create(&key, job->owner, true);
	if (slot && !slot->rescanned)
	{
		slot_rescan(slot);
		shared_wake_launcher();
	}
	shared_unlock();
}

/* A task that waits for its child sits out a pause, as any parent does. */
bool
waiter_is_parent(const Job *job)
{
	return current_attempt && job->parent == current_attempt->task.job;
}

/* Has the form of an exit callback.  After an error, a seat is simply taken. */
void
waiter_leave(int code, Datum arg)
{
	Waiter *waiter = my_waiter();

	if (LWLockHeldByMe(shared->lock))
		shared_unlock();

	shared_lock();
	dlist_delete(&waiter->node);
	waiter->proc = nullptr;
	if (current_attempt && current_attempt->worker->state != WORKER_BUSY)
		crew_set_state(current_attempt->worker, WORKER_BUSY);
	shared_unlock();
}

/* In a task, waits for a seat.  The launcher frees one if need be. */
void
waiter_resume_task(void)
{
	Worker *me = current_attempt ? current_attempt->worker : nullptr;

	while (me && me->state != WORKER_BUSY)
	{
		shared_lock();
		crew_set_state(me,
					   crew_has_seat(me->slot) ? WORKER_BUSY : WORKER_RESUMING);
		shared_wake_launcher();
		shared_unlock();

		if (me->state != WORKER_BUSY)
			process_sleep_until(
				TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
											RESUME_POLL_MS));
	}
}

/* Needs the lock.  With a NULL slot, the workers of all jobs. */
static List *
family_pids(const JobSlot *slot)
{
	List *pids = NIL;

	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->proc && (!slot || slot_descends(worker->slot, slot)))
			pids = lappend_int(pids, worker->proc->pid);
	}
	return pids;
}

/* The processes that this one waits for: lock holders, or a job's workers. */
static List *
blockers_of(int pid)
{
	PGPROC *proc = BackendPidGetProc(pid);
	List *pids = NIL;
	Waiter *waiter;
	JobSlot *slot;

	if (!proc || proc - ProcGlobal->allProcs >= MaxBackends)
		return NIL;

	if (proc->waitLock)
	{
		ArrayType *holders = DatumGetArrayTypeP(
			DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));
		int count = ArrayGetNItems(ARR_NDIM(holders), ARR_DIMS(holders));

		for (int i = 0; i < count; i++)
			pids = lappend_int(pids, ((int32 *) ARR_DATA_PTR(holders))[i]);
		return pids;
	}

	shared_lock();
	waiter = &shared->waiters[proc - ProcGlobal->allProcs];
	if (waiter->proc && (slot = slot_find(&waiter->key)) != nullptr)
		pids = family_pids(slot);
	shared_unlock();
	return pids;
}

static bool
waits_for_me(int pid)
{
	List *found = list_make1_int(pid);

	for (int i = 0; i < list_length(found); i++)
	{
		if (list_nth_int(found, i) == MyProcPid)
			return true;
		found =
			list_concat_unique_int(found, blockers_of(list_nth_int(found, i)));
	}
	return false;
}

/* If the job has no worker, and every worker there is waits for us. */
static int
blocked_pool(void)
{
	List *pool = NIL;
	JobSlot *slot;
	ListCell *cell;

	shared_lock();
	slot = slot_find(&my_waiter()->key);
	if (slot && slot_family_shortage(slot) != SHORTAGE_NONE &&
		slot->family_busy == 0)
		pool = list_delete_int(family_pids(nullptr), MyProcPid);
	shared_unlock();

	foreach (cell, pool)
		if (!waits_for_me(lfirst_int(cell)))
			return 0;
	return pool ? linitial_int(pool) : 0;
}

/* Do tasks that wait hold all the processes, with ours among the deepest? */
static bool
pool_is_stuck(void)
{
	int depth = current_attempt->worker->slot->depth;
	int waiting = 0;
	bool stuck = true;

	shared_lock();
	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state == WORKER_FREE)
			continue;
		waiting++;
		stuck &=
			worker->state == WORKER_WAITING && worker->slot->depth <= depth;
	}
	stuck &= waiting >= pool_capacity();
	shared_unlock();
	return stuck;
}

/* Raises an error if the wait could never end. */
void
waiter_check_deadlock(void)
{
	int64 job = my_waiter()->key.id;
	int blocked = blocked_pool();
	ListCell *cell;

	foreach (cell, blockers_of(MyProcPid))
		if (waits_for_me(lfirst_int(cell)))
			blocked = lfirst_int(cell);

	if (blocked == MyProcPid)
		ereport(ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("a task cannot wait for job " INT64_FORMAT
					   ", which waits for the task",
					   job));
	if (blocked)
		ereport(ERROR, errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
				errmsg("deadlock detected while waiting for job " INT64_FORMAT,
					   job),
				errdetail("Worker process %d is blocked, directly or not, by a "
						  "lock that this session holds.",
						  blocked),
				errhint("Commit or release the lock before you wait.  The job "
						"is still running."));

	if (!current_attempt || !pool_is_stuck())
		stuck_since = 0;
	else if (stuck_since == 0)
		stuck_since = GetCurrentTimestamp();
	else if (TimestampDifferenceExceeds(stuck_since, GetCurrentTimestamp(),
										STUCK_MS))
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("no process is left to run job " INT64_FORMAT, job),
				errdetail("Tasks that wait for other jobs hold them all."),
				errhint("Raise max_worker_processes, or let the task end "
						"without waiting: it is finished only when its "
						"children are."));
}
