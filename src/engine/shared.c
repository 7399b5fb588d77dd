/*
 * shared.c
 *		Shared memory, and the table of job slots in it.
 *
 * The slot_ and shared_wake_ functions need shared->lock.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "engine/casualty.h"
#include "engine/holder.h"
#include "engine/shared.h"
#include "engine/wakeup.h"

Shared *shared;

static HTAB *slots;
static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static Size
workers_size(void)
{
	return mul_size(max_worker_processes, sizeof(Worker));
}

static Size
crews_size(void)
{
	return mul_size(max_worker_processes, sizeof(Crew));
}

static Size
waiters_size(void)
{
	return mul_size(MaxBackends, sizeof(Waiter));
}

static void
shared_request(void)
{
	if (next_request_hook)
		next_request_hook();

	RequestAddinShmemSpace(sizeof(Shared) + workers_size() + crews_size() +
						   waiters_size() + casualty_shmem_size() +
						   wakeup_shmem_size() +
						   hash_estimate_size(MAX_JOB_SLOTS, sizeof(JobSlot)));
	RequestNamedLWLockTranche("pg_fanout", 1);
}

static void *
shared_allocate(const char *name, Size size)
{
	bool found;

	return memset(ShmemInitStruct(name, size, &found), 0, size);
}

/* Runs in the postmaster, whose children inherit the pointers. */
static void
shared_startup(void)
{
	HASHCTL info = {.keysize = sizeof(JobKey), .entrysize = sizeof(JobSlot)};

	if (next_startup_hook)
		next_startup_hook();

	shared = shared_allocate("pg_fanout", sizeof(Shared));
	shared->lock = &GetNamedLWLockTranche("pg_fanout")->lock;
	dlist_init(&shared->slots);
	dlist_init(&shared->waiting);
	shared->workers = shared_allocate("pg_fanout workers", workers_size());
	shared->crews = shared_allocate("pg_fanout crews", crews_size());
	shared->waiters = shared_allocate("pg_fanout waiters", waiters_size());
	slots = ShmemInitHash("pg_fanout jobs", MAX_JOB_SLOTS, MAX_JOB_SLOTS, &info,
						  HASH_ELEM | HASH_BLOBS);
	casualty_shmem_init(
		shared_allocate("pg_fanout casualties", casualty_shmem_size()));
	wakeup_shmem_init(
		shared_allocate("pg_fanout prepared", wakeup_shmem_size()));
}

void
shared_init(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = shared_request;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = shared_startup;
}

/* Of a job in this database.  Call it before taking the lock. */
JobKey
shared_key(int64 job)
{
	return (JobKey){MyDatabaseId, job_store(), job};
}

JobSlot *
slot_find(const JobKey *key)
{
	return hash_search(slots, key, HASH_FIND, nullptr);
}

/*
 * Returns NULL if there is no room.  Some is kept for urgent use: for ancestors
 * and awaited jobs, without which those that have a slot could not finish.
 */
JobSlot *
slot_create(const JobKey *key, Oid owner, bool urgent)
{
	JobSlot *slot;

	if (shared->nslots >= MAX_JOB_SLOTS - (urgent ? 0 : MAX_JOB_SLOTS / 8))
		return nullptr;

	slot = hash_search(slots, key, HASH_ENTER, nullptr);
	*slot = (JobSlot){.key = *key,
					  .owner = owner,
					  .changed = ++shared->clock,
					  .timer = NEVER,
					  .deadline = NEVER,
					  .casualties = casualty_any(key),
					  .served_at = GetCurrentTimestamp()};
	slot->created_at = slot->served_at;
	dlist_push_tail(&shared->slots, &slot->node);
	shared->nslots++;
	return slot;
}

void
slot_adopt(JobSlot *parent, JobSlot *child)
{
	child->parent = parent;
	child->depth = Max(child->depth, parent->depth + parent->may_wait);
	parent->nchildren++;
	for (JobSlot *ancestor = parent; ancestor; ancestor = ancestor->parent)
		ancestor->family_busy += child->family_busy;
}

/* A slot descends from itself. */
bool
slot_descends(const JobSlot *slot, const JobSlot *ancestor)
{
	while (slot && slot != ancestor)
		slot = slot->parent;
	return slot != nullptr;
}

/* Is the keeper about to end the job, or an ancestor? */
bool
slot_is_doomed(const JobSlot *slot)
{
	while (slot && slot->errand == ERRAND_NONE)
		slot = slot->parent;
	return slot != nullptr;
}

/* Why the job is short of workers, or else what the server lacks for a child. */
Shortage
slot_family_shortage(const JobSlot *slot)
{
	dlist_iter iter;

	if (slot->shortage != SHORTAGE_NONE || slot->nchildren == 0)
		return slot->shortage;
	dlist_foreach (iter, &shared->slots)
	{
		Shortage shortage = slot_of(iter)->shortage;

		if ((shortage == SHORTAGE_POOL || shortage == SHORTAGE_PROCESSES) &&
			slot_descends(slot_of(iter), slot))
			return shortage;
	}
	return SHORTAGE_NONE;
}

/* Trusts nothing: the next worker looks at all that the tables say. */
void
slot_rescan(JobSlot *slot)
{
	spans_add(&slot->unread, (Span){0, PG_INT64_MAX});
	slot->timer = 0;
	slot->unsettled = slot->rescanned = true;
}

void
slot_free(JobSlot *slot)
{
	Assert(slot->nworkers == 0 && slot->nchildren == 0);
	holder_dismiss(slot);
	if (slot->parent)
		slot->parent->nchildren--;
	dlist_delete(&slot->node);
	shared->nslots--;
	hash_search(slots, &slot->key, HASH_REMOVE, nullptr);
}

void
note_set(Note *note, int code, const char *message)
{
	note->code = code;
	strlcpy(note->message, message, sizeof(note->message));
}

/* Drops a character that note_set cut in two. */
Failure
note_failure(const Note *note)
{
	int length = pg_encoding_verifymbstr(GetDatabaseEncoding(), note->message,
										 (int) strlen(note->message));

	return (Failure){.code = note->code,
					 .message = pnstrdup(note->message, length)};
}

void
shared_wake_launcher(void)
{
	if (shared->launcher)
		SetLatch(&shared->launcher->procLatch);
}

/* Those who wait for this job or an ancestor. */
void
shared_wake_waiters(const JobSlot *slot)
{
	dlist_iter iter;

	dlist_foreach (iter, &shared->waiting)
	{
		Waiter *waiter = dlist_container(Waiter, node, iter.cur);

		for (const JobSlot *job = slot; job; job = job->parent)
			if (job_key_equal(&waiter->key, &job->key))
				SetLatch(&waiter->proc->procLatch);
	}
}
