/*
 * casualty.c
 *		Attempts that ended with the death of their process.
 *
 * A dying worker cannot be trusted with a transaction.  It leaves a casualty in
 * shared memory, and the next worker to take the task records it.  If the list
 * is full the oldest is lost, which only lets that task run once more.  The
 * attempts that a deadline stops are listed too, for the keeper.
 *
 * A worker that crashes takes shared memory with it.  So each also keeps its
 * task in a mapped file, which costs a few stores and outlives any process.
 * Workers that are merely told to quit clear their mark; those found at the
 * next start are the culprits.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "miscadmin.h"
#include "pgstat.h"
#include "storage/fd.h"

#include "engine/casualty.h"
#include "engine/kind.h"
#include "errcodes.h"

/* Base backups leave this directory's contents out. */
#define MARK_FILE PG_STAT_TMP_DIR "/pg_fanout.marks"

typedef struct Casualties
{
	uint64 added;
	Casualty list[FLEXIBLE_ARRAY_MEMBER];
} Casualties;

typedef union Mark
{
	struct
	{
		JobKey key;
		int64 task;
	};
	char padding[PG_CACHE_LINE_SIZE];
} Mark;

#define NCASUALTIES (4 * max_worker_processes + 1)

static Casualties *casualties;
static volatile Mark *marks;

static void
casualty_store(Casualty casualty)
{
	casualties->list[casualties->added++ % NCASUALTIES] = casualty;
}

/* The worker's attempt, if it has one under way. */
void
casualty_add(const Worker *worker, const Note *cause, int64 late_job)
{
	int64 task = worker->running;

	if (!task)
		return;
	casualty_store(
		(Casualty){worker->slot->key, task, worker->since, late_job, *cause});
	worker->slot->casualties = true;
}

bool
casualty_any(const JobKey *key)
{
	for (int i = 0; i < NCASUALTIES; i++)
		if (casualties->list[i].task &&
			job_key_equal(&casualties->list[i].key, key))
			return true;
	return false;
}

/* Did the task's last attempt die unrecorded?  Then the caller records it. */
bool
casualty_take(JobSlot *slot, int64 task, Failure *cause)
{
	Note note = {};

	if (!slot->casualties)
		return false;

	shared_lock();
	for (int i = 0; i < NCASUALTIES; i++)
	{
		Casualty *casualty = &casualties->list[i];

		if (casualty->task == task && job_key_equal(&casualty->key, &slot->key))
		{
			note = casualty->cause;
			casualty->task = 0;
		}
	}
	slot->casualties = casualty_any(&slot->key);
	shared_unlock();

	if (note.code)
		*cause = note_failure(&note);
	return note.code != 0;
}

/* Returns copies of a job's casualties. */
List *
casualty_list(int64 job)
{
	JobKey key = shared_key(job);
	Casualty *copies = palloc(NCASUALTIES * sizeof(Casualty));
	List *list = NIL;

	shared_lock();
	memcpy(copies, casualties->list, NCASUALTIES * sizeof(Casualty));
	shared_unlock();

	for (int i = 0; i < NCASUALTIES; i++)
		if (copies[i].task && job_key_equal(&copies[i].key, &key))
			list = lappend(list, &copies[i]);
	return list;
}

/* The job's own, and those that its deadline made among its descendants. */
void
casualty_forget(int64 job)
{
	JobKey key = shared_key(job);

	shared_lock();
	for (int i = 0; i < NCASUALTIES; i++)
	{
		Casualty *casualty = &casualties->list[i];

		if (job_key_equal(&casualty->key, &key) ||
			(casualty->key.database == key.database &&
			 casualty->late_job == job))
			casualty->task = 0;
	}
	shared_unlock();
}

/* An atomic attempt's count was rolled back with it. */
void
casualty_count_attempt(const Job *job, Task *task)
{
	if (task->state == TASK_READY && !task->phase &&
		kind_policy(job, task).atomic)
		task->attempts++;
}

/* Task 0 clears the mark.  Safe in a signal handler. */
void
casualty_mark(const Worker *worker, int64 task)
{
	volatile Mark *mark = &marks[worker - shared->workers];

	if (task)
		mark->key = worker->slot->key;
	mark->task = task;
}

Size
casualty_shmem_size(void)
{
	return offsetof(Casualties, list) + NCASUALTIES * sizeof(Casualty);
}

static void
marks_map(void)
{
	size_t size = (max_worker_processes + 1) * sizeof(Mark);
	int fd = BasicOpenFile(MARK_FILE, O_RDWR | O_CREAT | PG_BINARY);
	void *mapping = MAP_FAILED;

	/* Allocated now, so that a full disk cannot fault a store later. */
	if (fd >= 0 && (errno = posix_fallocate(fd, 0, (off_t) size)) == 0)
		mapping =
			mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapping == MAP_FAILED)
		ereport(FATAL, errcode_for_file_access(),
				errmsg("could not map file \"%s\": %m", MARK_FILE));
	close(fd);
	marks = mapping;
}

/* Runs in the postmaster, at the start and after each crash. */
void
casualty_shmem_init(void *space)
{
	Note cause;

	casualties = space;
	if (!marks)
		marks_map();

	note_set(&cause, ERRCODE_FANOUT_CRASHED,
			 "the task's process crashed, and the server restarted");
	for (int i = 0; i < max_worker_processes; i++)
	{
		JobKey key = marks[i].key;

		if (marks[i].task)
			casualty_store(
				(Casualty){.key = key, .task = marks[i].task, .cause = cause});
		marks[i].task = 0;
	}
}
