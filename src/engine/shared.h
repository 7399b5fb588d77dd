/*
 * shared.h
 *		Shared memory.  All of it can be rebuilt from the tables.
 *
 * shared->lock protects everything here, except where a comment says otherwise.
 */
#ifndef FANOUT_SHARED_H
#define FANOUT_SHARED_H

#include "lib/ilist.h"
#include "storage/dsm.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/spin.h"
#include "utils/timestamp.h"

#include "engine/climb.h"
#include "engine/lag.h"
#include "engine/span.h"
#include "engine/stop.h"
#include "store/task.h"

constexpr int64 NEVER = DT_NOEND;

/* Jobs beyond this many wait in their tables until there is room. */
constexpr int MAX_JOB_SLOTS = 4096;
constexpr int MAX_JOB_DEPTH = 64;

constexpr int BRIEF_TASK_MICROSECONDS = 100;

constexpr int RING_SIZE = 1024;
constexpr int NOTE_SIZE = 200;

typedef struct JobKey
{
	Oid database;
	Oid store; /* see job_store() */
	int64 id;
} JobKey;

/* What the workers of one job share.  It lasts while there are any. */
typedef struct Crew
{
	/* The mutex, not shared->lock, protects these and the workers' tickets. */
	slock_t mutex;
	uint64 taken;			/* the position of the first ticket that is left */
	uint64 added;			/* tickets that have entered it */
	uint64 done;			/* tickets that workers are through with */
	uint64 work;			/* the weights of those */
	uint64 next_run;		/* see dispatch.c */
	Ticket ring[RING_SIZE]; /* with the id negated once it is taken */

	bool in_use;
	dlist_head workers;
	int64 highest; /* no higher id has entered the ring */

	int64 reading_from;
	struct Worker *reader;	 /* who is refilling the ring */
	pg_atomic_uint32 streak; /* tasks that have failed since one succeeded */
	Climb climb;
} Crew;

/* Why a job has fewer workers than it could use. */
typedef enum Shortage
{
	SHORTAGE_NONE,
	SHORTAGE_PROCESSES, /* max_worker_processes */
	SHORTAGE_POOL,		/* fanout.max_workers */
	SHORTAGE_FAMILY		/* an ancestor's "workers" */
} Shortage;

/* What the keeper must do about a job, since no worker can. */
typedef enum Errand
{
	ERRAND_NONE,
	ERRAND_FAIL, /* with the slot's note */
	ERRAND_DEADLINE,
	ERRAND_PURGE
} Errand;

/* An error, cut to fit. */
typedef struct Note
{
	int code;
	char message[NOTE_SIZE];
} Note;

/* Of tasks or rows.  See governor.c. */
typedef struct Rate
{
	double limit; /* a second; 0: none */
	double debt;
	TimestampTz at; /* when the debt was that */
} Rate;

/* A question that is asked again and again, and its last answer. */
typedef struct Check
{
	bool on;
	bool holds;
	Note reason; /* why there was no proper answer, if it has a code */
	TimestampTz answered;
	int64 rest; /* microseconds from then until it is due again */
	struct Worker *asker;
	TimestampTz asked;
} Check;

typedef struct Governor
{
	/* The job's own settings, which reach its descendants too */
	bool on;
	Rate tasks;
	Rate rows;
	Check pause;
	Check lag;
	Lag standbys;

	/* The job's own tasks, whoever's settings govern them */
	bool held;		 /* the next one was refused */
	int64 last_rows; /* of the latest attempt */
} Governor;

/* See holder.c. */
typedef struct Holder
{
	PGPROC *proc; /* NULL: the job has none */
	int64 id;
	dsm_handle exhibit; /* 0 until it is ready */
	bool refused;		/* no process could be spared */
} Holder;

/* A job that has something to do, now or at a known time. */
typedef struct JobSlot
{
	JobKey key;
	dlist_node node; /* in shared->slots, oldest first */
	Oid owner;
	struct JobSlot *parent;
	int nchildren;

	/* Readings of shared->clock.  Workers compare changed without the lock. */
	uint64 changed; /* when a commit last changed the job or an ancestor */
	uint64 loaded;	/* when the next fields were read from the tables */
	bool active;
	bool open;
	bool may_wait; /* a task may call wait, and keep its process meanwhile */
	bool eager;	   /* start all tasks at once, without measuring */
	int limit;	   /* 0: none */
	int most;	   /* likewise, for the count that measuring finds */
	int priority;
	int depth; /* how many waiting tasks may be stacked on top of it */
	int64 failures;
	TimestampTz deadline;
	Governor governor;

	/* What there is to do.  Workers peek at these without the lock. */
	Spans unread;	   /* ids of tasks that may need a worker */
	Spans deferred;	   /* to be unread again when the timer is due */
	int64 queued;	   /* about how many do */
	TimestampTz timer; /* when a delayed task may be due */
	uint64 rewound; /* when a task that had been read last became ready again */
	bool rescanned; /* nothing is ready that was not announced */
	bool unsettled; /* it may be finished */
	bool casualties; /* casualty.c may list its tasks */
	bool untidy;	 /* see tidy.c */
	int surplus;	 /* so many busy workers should leave */

	Crew *crew;
	Holder holder;
	int nworkers;
	int busy;		 /* workers that run its tasks */
	int waiting;	 /* workers whose task is in fanout.wait */
	int family_busy; /* busy, with the descendants' */

	/* Trouble */
	int misfires;			  /* workers in a row that died outside any task */
	TimestampTz outage_since; /* no server could be reached from then on */
	TimestampTz retry_at;
	Note note;
	Errand errand;

	/* The launcher's */
	TimestampTz created_at;
	TimestampTz served_at; /* when it last gained or lost its crew */
	int demand;
	int share;
	int family_share;
	Shortage shortage;
} JobSlot;

typedef enum WorkerState
{
	WORKER_FREE,
	WORKER_STARTING,
	WORKER_IDLE,	/* between tasks: it keeps the books, or sleeps */
	WORKER_BUSY,	/* it has a seat, which counts against the limits */
	WORKER_WAITING, /* its task is in fanout.wait, and lent the seat out */
	WORKER_RESUMING /* that wait is over, and it wants the seat back */
} WorkerState;

typedef struct Worker
{
	WorkerState state;
	uint32 generation; /* tells a late process that the slot is not its own */
	dlist_node node;   /* in its crew */
	JobSlot *slot;
	int lane;
	bool can_login;
	bool tidying;
	bool releasing; /* it is making delayed tasks ready */
	PGPROC *proc;	/* NULL until the process has come */
	/* The worker reads these without the lock: set its latch after them. */
	volatile bool asleep;
	volatile bool dismissed; /* leave when idle */
	volatile sig_atomic_t stop;

	/* The crew's mutex protects these. */
	Ticket ticket; /* id 0: none */
	bool recheck;  /* the task was announced again meanwhile */

	/* Only the worker writes these. */
	int64 running; /* the task whose attempt is under way */
	TimestampTz since;
	uint64 position; /* in the ring, of its latest ticket */
	bool brisk;		 /* that task was over in no time */
	int64 weight;	 /* of its latest task */

	char padding[PG_CACHE_LINE_SIZE];
} Worker;

/* A backend in fanout.wait. */
typedef struct Waiter
{
	dlist_node node;
	PGPROC *proc; /* NULL: not waiting */
	JobKey key;
} Waiter;

typedef struct Shared
{
	LWLock *lock;
	uint64 clock;
	XLogSegNo wal_prepared; /* see wal.c */
	PGPROC *launcher;
	dlist_head slots;
	int nslots;
	dlist_head waiting; /* of Waiter */

	bool overflow;	   /* some job found no slot */
	bool sweep_wanted; /* look for work in every database */
	bool swept;		   /* no wakeup can have been lost since the last sweep */
	bool keeper_done;  /* the last keeper has announced its database's jobs */

	Worker *workers; /* max_worker_processes of these, and of crews */
	Crew *crews;
	Waiter *waiters; /* one for each backend */
} Shared;

extern Shared *shared;

extern void shared_init(void);
extern JobKey shared_key(int64 job);
extern JobSlot *slot_find(const JobKey *key);
extern JobSlot *slot_create(const JobKey *key, Oid owner, bool urgent);
extern Shortage slot_family_shortage(const JobSlot *slot);
extern void slot_adopt(JobSlot *parent, JobSlot *child);
extern bool slot_descends(const JobSlot *slot, const JobSlot *ancestor);
extern bool slot_is_doomed(const JobSlot *slot);
extern void slot_rescan(JobSlot *slot);
extern void slot_free(JobSlot *slot);
extern void note_set(Note *note, int code, const char *message);
extern Failure note_failure(const Note *note);
extern void shared_wake_launcher(void);
extern void shared_wake_waiters(const JobSlot *slot);

static inline void
shared_lock(void)
{
	LWLockAcquire(shared->lock, LW_EXCLUSIVE);
}

static inline void
shared_unlock(void)
{
	LWLockRelease(shared->lock);
}

static inline bool
job_key_equal(const JobKey *a, const JobKey *b)
{
	return memcmp(a, b, sizeof(JobKey)) == 0;
}

static inline bool
slot_is_stale(const JobSlot *slot)
{
	return slot->loaded < slot->changed;
}

/* PG_WAIT_LOCK and so on, or 0. */
static inline uint32
worker_wait_class(const Worker *worker)
{
	return worker->proc->wait_event_info & 0xFF000000;
}

#define slot_of(iter) dlist_container(JobSlot, node, (iter).cur)
#define worker_of(iter) dlist_container(Worker, node, (iter).cur)

#endif
