/*
 * task.h
 *		The table of tasks that have not succeeded.
 */
#ifndef FANOUT_TASK_H
#define FANOUT_TASK_H

#include "store/job.h"

/* These letters are stored, and sql/views.sql knows them. */
typedef enum TaskState
{
	TASK_READY = '\0',
	TASK_BLOCKED = 'b', /* by other tasks, until its kind makes it ready */
	TASK_DELAYED = 'd', /* ready at "due" */
	TASK_STARTED = 'r', /* the start mark of a task that is not atomic */
	TASK_WAITING = 'w', /* for its children */
	TASK_FAILED = 'f',
	TASK_SKIPPED = 'k',
	TASK_SUCCEEDED = 's' /* never stored: the row moves to the history */
} TaskState;

/* See sql/store.sql.  A NULL column is a zero field. */
typedef struct Task
{
	ItemPointerData tid;
	int64 job;
	int64 id;
	ArrayType *args;
	char state;
	bool ran;
	bool reported;
	int32 phase;
	int32 attempts;
	int32 errors;
	int32 setbacks;
	int32 crashes;
	int32 blockers;
	int32 flags;
	int32 shape;
	TimestampTz due;
	int64 chain;
	int64 token;
	int64 rows;
	TimestampTz started_at;
	TimestampTz finished_at;
	char *label;
	ArrayType *notices;
	ArrayType *cause;
	Failure failure;

	/* Not stored: for a kind to tell the engine */
	int64 weight;	/* the work done, where tasks differ much in size */
	bool stops_job; /* other tasks could only fail as this one has */
} Task;

/* Names a task, and says where its row was last seen. */
typedef struct Ticket
{
	int64 id;
	ItemPointerData tid;
} Ticket;

/* Is there anything that a worker can do about a task in this state? */
static inline bool
task_needs_worker(char state)
{
	return state == TASK_READY || state == TASK_STARTED ||
		   state == TASK_WAITING;
}

static inline bool
task_has_ended(char state)
{
	return state == TASK_SUCCEEDED || state == TASK_FAILED ||
		   state == TASK_SKIPPED;
}

extern void task_create_table(Job *job, const char *tablespace);
extern void task_drop_table(Job *job, bool wait);

extern int64 task_next_id(void);
extern int64 task_last_id(void);
extern void task_save(const Job *job, Task *task);
extern void task_insert_many(const Job *job, Task *tasks, int count);
extern bool task_delete(const Job *job, Task *task);
extern int64 task_delete_some(const Job *job, int64 limit);

extern bool task_fetch(const Job *job, const Ticket *ticket, Task *task);
extern bool task_find(const Job *job, int64 id, Task *task);
extern bool task_lock(const Job *job, int64 id, Task *task);
extern int task_read_tickets(const Job *job, int64 first, int64 last,
							 Ticket *tickets, int limit);

/* Tasks of a state other than ready, in the order of (due, id). */
typedef bool (*TaskVisitor)(const Job *job, Task *task, void *arg);
extern void task_visit(const Job *job, TaskState state, TaskVisitor visitor,
					   void *arg);
extern bool task_first(const Job *job, TaskState state, Task *task);
extern int64 task_count(const Job *job, TaskState state);
extern int64 task_count_all(const Job *job);
extern List *task_list(const Job *job);

/* The other tasks of a task's chain */
extern bool task_find_before(const Job *job, const Task *task, int64 floor,
							 Task *found);
extern int64 task_id_after(const Job *job, const Task *task);
extern int64 task_count_held(const Job *job, const Task *task);
extern bool task_is_pinned(const Job *job, const Task *task);
extern TransactionId task_xmin(const Job *job, const Task *task);

typedef bool (*TaskTest)(const Task *task, void *arg);
extern int64 task_insert_unique(const Job *job, Task *task, TaskTest is_twin,
								void *arg);

#endif
