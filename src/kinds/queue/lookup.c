/*
 * lookup.c
 *		Finding a queue by name, and remembering it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "kinds/kinds.h"
#include "kinds/queue/queue.h"
#include "store/grant.h"

/* The queues that this backend has used, in a context of their own. */
static MemoryContext cache_context;
static List *cache;
static Oid cache_store;
static bool cache_is_stale;

static bool
may_enqueue(const Job *job)
{
	ListCell *cell;

	foreach (cell, grant_list_roles(job->id))
		if (has_privs_of_role(GetUserId(), lfirst_oid(cell)))
			return true;
	return false;
}

/* The caller's own comes first, so that nobody can divert its requests. */
static int
queue_rank(const Job *job)
{
	return 2 * (job->owner == GetUserId()) + job_is_unfinished(job);
}

/* The queue that the caller means: to add requests to, or else to manage. */
Job *
queue_find(const char *name, bool to_enqueue)
{
	Job *best = nullptr;
	Job *rival = nullptr;
	ListCell *cell;

	foreach (cell, job_list_named(name))
	{
		Job *job = lfirst(cell);

		if (kind_of(job) != &queue_kind ||
			!(has_privs_of_role(GetUserId(), job->owner) ||
			  (to_enqueue && may_enqueue(job))) ||
			(best && queue_rank(job) < queue_rank(best)))
			continue;
		rival = best && queue_rank(job) == queue_rank(best) ? best : nullptr;
		best = job;
	}

	if (!best)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("queue \"%s\" does not exist", name),
				to_enqueue
					? errhint("Another role's queue must be granted, with "
							  "fanout.grant_queue.")
					: 0);
	if (rival && job_is_unfinished(best))
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_FUNCTION),
				errmsg("queue name \"%s\" is ambiguous", name),
				errdetail("Roles \"%s\" and \"%s\" each have one.",
						  GetUserNameFromId(rival->owner, false),
						  GetUserNameFromId(best->owner, false)));
	return best;
}

/* Those who enqueue share this lock until they commit. */
void
queue_lock(const Job *job, LOCKMODE mode)
{
	LockDatabaseObject(job_store(), (Oid) job->id, 1, mode);
}

static void
cache_on_relcache(Datum arg, Oid relid)
{
	cache_is_stale |= !OidIsValid(relid) || relid == cache_store;
}

static void
cache_on_syscache(Datum arg, int cache_id, uint32 hash)
{
	cache_is_stale = true;
}

static void
cache_reset(void)
{
	if (!cache_context)
	{
		CacheRegisterRelcacheCallback(cache_on_relcache, 0);
		CacheRegisterSyscacheCallback(AUTHOID, cache_on_syscache, 0);
		CacheRegisterSyscacheCallback(AUTHMEMROLEMEM, cache_on_syscache, 0);
	}
	else /* an enqueue further up the stack may be using it */
		MemoryContextSetParent(cache_context, TopTransactionContext);

	cache_context = AllocSetContextCreate(TopMemoryContext, "pg_fanout queues",
										  ALLOCSET_SMALL_SIZES);
	cache = NIL;
	cache_is_stale = false;
}

static Queue *
cache_add(const char *name)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout queue",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);
	Queue *queue = palloc(sizeof(Queue));
	Job *job;

	cache_store = job_store();
	job = queue_find(name, true);
	*queue = (Queue){pstrdup(name),
					 GetUserId(),
					 job,
					 arguments_codec(job),
					 key_describe(job, "order_by"),
					 key_describe(job, "unique_by")};

	MemoryContextSwitchTo(cache_context);
	cache = lappend(cache, queue);
	MemoryContextSetParent(context, cache_context);
	MemoryContextSwitchTo(outer);
	return queue;
}

static Queue *
cache_get(const char *name)
{
	ListCell *cell;

	if (!cache_context || cache_is_stale)
		cache_reset();
	foreach (cell, cache)
	{
		Queue *queue = lfirst(cell);

		if (queue->user == GetUserId() && strcmp(queue->name, name) == 0)
			return queue;
	}
	return cache_add(name);
}

/* A queue that takes requests, and will until this transaction ends. */
const Queue *
queue_open(const char *name)
{
	Queue *queue;

	/* With the lock comes word of whatever changed before it. */
	do
	{
		queue = cache_get(name);
		queue_lock(queue->job, RowExclusiveLock);
	} while (cache_is_stale);

	if (!job_is_open(queue->job) || !job_is_unfinished(queue->job))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("queue \"%s\" %s", name,
					   job_is_open(queue->job) ? job_state_name(queue->job)
											   : "is closed"),
				errhint("Its owner can open it again with fanout.resume."));
	return queue;
}
