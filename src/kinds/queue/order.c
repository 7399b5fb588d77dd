/*
 * order.c
 *		Running the requests of one key in order.
 *
 * They form a chain.  A worker passes over a request that has a live one before
 * it, and whoever commits that one offers the next again.  As the look ahead
 * follows the commit, one of the two always sees the other's row.
 *
 * A request that is committed late can come before one that is running already,
 * so a lock keeps them apart.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "kinds/queue/queue.h"

/* The advisory lock functions use 1 and 2. */
constexpr int CHAIN_LOCK_SPACE = 0xFA;
constexpr int NFLOORS = 8192;

/*
 * Nothing in the chain was live below this id, as seen by a snapshot with this
 * xmin.  Whatever must come before a request that is older than that was visible
 * then too, so the dead rows below need not be passed again.
 */
typedef struct Floor
{
	int64 chain;
	int64 id;
	TransactionId xmin;
} Floor;

static Floor *
floor_of(int64 chain)
{
	static Floor *floors;

	if (!floors)
		floors =
			MemoryContextAllocZero(TopMemoryContext, NFLOORS * sizeof(Floor));
	return &floors[((uint64) chain >> 1) % NFLOORS];
}

static bool
is_first_in_chain(const Job *job, const Task *task)
{
	Floor *floor = floor_of(task->chain);
	TransactionId xmin = task_xmin(job, task);
	bool known = floor->chain == task->chain && TransactionIdIsNormal(xmin) &&
				 TransactionIdPrecedes(xmin, floor->xmin);
	TransactionId horizon = store_snapshot()->xmin;
	Task before;

	if (task_find_before(job, task, known ? floor->id : 0, &before))
		return false;
	*floor = (Floor){task->chain, task->id, known ? floor->xmin : horizon};
	return true;
}

/*
 * A transaction's locks are released one by one, so the next request could meet some of
 * this one's.  A session lock, which the engine releases afterwards, outlasts them all.
 */
bool
order_admit(const Job *job, const Task *task)
{
	LOCKTAG tag;

	if (!task->chain)
		return true;
	if (!task->phase && !is_first_in_chain(job, task))
		return false;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId,
						 (uint32) (task->chain >> 32) ^ job->id,
						 (uint32) task->chain, CHAIN_LOCK_SPACE);
	LockAcquire(&tag, ExclusiveLock, true, false);
	return true;
}

static bool
count_followers(const Job *job, Task *task, void *count)
{
	if (task->chain)
		*(int64 *) count += task_count_held(job, task);
	return true;
}

int64
order_count_held(const Job *job)
{
	int64 count = 0;

	task_visit(job, TASK_FAILED, count_followers, &count);
	return count;
}
