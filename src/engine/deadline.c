/*
 * deadline.c
 *		Stopping a job that has run out of time.
 *
 * The launcher stops the workers, and when they have gone the keeper fails the
 * job.  So it takes no free worker, and nothing runs after the failure shows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/crew.h"
#include "engine/deadline.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "errcodes.h"

#define MAX_NAMED 10

typedef struct Late
{
	StringInfoData names;
	int64 count;
} Late;

/* A resume starts the clock again. */
TimestampTz
deadline_of(const Job *job)
{
	if (job->deadline == 0 || !job_is_active(job))
		return NEVER;
	return Max(job->submitted_at, job->resumed_at) + job->deadline;
}

/* In the launcher, with the lock. */
void
deadline_strike(JobSlot *slot)
{
	slot->deadline = NEVER;
	slot->errand = ERRAND_DEADLINE;
	slot->retry_at = 0;
	slot->late.count = 0;

	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];
		int64 running = worker->running;

		if (worker->state == WORKER_FREE || !slot_descends(worker->slot, slot))
			continue;
		if (worker->slot == slot && running)
			spans_add(&slot->late, (Span){running, running});
		crew_stop_worker(worker);
		crew_dismiss(worker);
	}
}

static void
late_name(Late *late, const Task *task)
{
	char *label = lifecycle_label(task);

	if (label && late->count++ < MAX_NAMED)
		appendStringInfo(&late->names, "%s%s", late->count > 1 ? ", " : "",
						 label);
}

static bool
late_fail(const Job *job, Task *task, void *arg)
{
	if (task_lock(job, task->id, task) && task_needs_worker(task->state))
	{
		task->attempts += task->state == TASK_READY && task->attempts == 0;
		task->ran = task->state == TASK_WAITING;
		task->state = TASK_FAILED;
		task->failure =
			(Failure){.code = ERRCODE_FANOUT_DEADLINE,
					  .message = "the task was stopped by the job's deadline"};
		task->finished_at = GetCurrentTimestamp();
		if (kind_of(job)->conclude)
			kind_of(job)->conclude(job, task);
		task_save(job, task);
		late_name(arg, task);
	}
	return true;
}

static bool
late_note(const Job *job, Task *task, void *arg)
{
	late_name(arg, task);
	return ((Late *) arg)->count <= MAX_NAMED;
}

/* Tasks that were due to run: in a span of ids, and so many at most. */
static void
late_visit(const Job *job, Span span, int limit, TaskVisitor visitor,
		   Late *late)
{
	Ticket *tickets = palloc(limit * sizeof(Ticket));
	int count = task_read_tickets(job, span.first, span.last, tickets, limit);
	Task task;

	for (int i = 0; i < count; i++)
		if (task_find(job, tickets[i].id, &task))
			visitor(job, &task, late);
}

/* In the keeper, with the job locked. */
void
deadline_fail(Job *job, const Spans *running)
{
	Failure cause = {.code = ERRCODE_FANOUT_DEADLINE};
	Late late = {0};

	initStringInfo(&late.names);
	for (int i = 0; i < running->count; i++)
		late_visit(job, running->spans[i], max_worker_processes, late_fail,
				   &late);
	task_visit(job, TASK_WAITING, late_fail, &late);
	task_visit(job, TASK_DELAYED, late_note, &late);
	late_visit(job, (Span){0, PG_INT64_MAX}, MAX_NAMED + 1, late_note, &late);

	cause.message =
		late.count == 0
			? "the deadline passed"
			: psprintf("the deadline passed before these had finished: %s%s",
					   late.names.data,
					   late.count > MAX_NAMED ? " and more" : "");
	lifecycle_fail(job, &cause);
}
