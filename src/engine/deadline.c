/*
 * deadline.c
 *		Stopping a job that has run out of time.
 *
 * The launcher stops the workers, and when they have gone the keeper fails the
 * job.  So it takes no free worker, and nothing runs after the failure shows.
 * If the deadline has been moved by then, the job goes on, and the attempts that
 * were stopped count as interrupted.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/blame.h"
#include "engine/casualty.h"
#include "engine/crew.h"
#include "engine/deadline.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "errcodes.h"

constexpr int MAX_NAMED = 10;

typedef struct Late
{
	StringInfoData names;
	int count;
	int64 ids[MAX_NAMED];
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
	static const Note cause =
		{ERRCODE_FANOUT_INTERRUPTED,
		 "the task was interrupted: the deadline was moved too late"};

	slot->deadline = NEVER;
	slot->errand = ERRAND_DEADLINE;
	slot->retry_at = 0;

	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state == WORKER_FREE || !slot_descends(worker->slot, slot))
			continue;
		casualty_add(worker, &cause, slot->key.id);
		crew_stop_worker(worker);
		crew_dismiss(worker);
	}
}

/* Adds a task to the names, once.  Returns false when there are enough. */
static bool
late_name(const Job *job, Task *task, void *arg)
{
	Late *late = arg;
	char *label = blame_label(task);

	for (int i = 0; i < Min(late->count, MAX_NAMED); i++)
		if (late->ids[i] == task->id)
			return true;
	if (label && late->count++ < MAX_NAMED)
	{
		late->ids[late->count - 1] = task->id;
		appendStringInfo(&late->names, "%s%s", late->count > 1 ? ", " : "",
						 label);
	}
	return late->count <= MAX_NAMED;
}

/* First the tasks that were under way, and then those that were due to run. */
static void
late_name_all(const Job *job, List *stopped, Late *late)
{
	Ticket tickets[MAX_NAMED + 1];
	int count =
		task_read_tickets(job, 0, PG_INT64_MAX, tickets, lengthof(tickets));
	ListCell *cell;
	Task task;

	initStringInfo(&late->names);
	foreach (cell, stopped)
		if (task_find(job, ((Casualty *) lfirst(cell))->task, &task) &&
			task_needs_worker(task.state))
			late_name(job, &task, late);
	task_visit(job, TASK_WAITING, late_name, late);
	task_visit(job, TASK_DELAYED, late_name, late);
	for (int i = 0; i < count; i++)
		if (task_find(job, tickets[i].id, &task))
			late_name(job, &task, late);
}

/* The argument is the task's Casualty, if it has one. */
static bool
late_fail(const Job *job, Task *task, void *arg)
{
	const Casualty *casualty = arg;

	if (!task_lock(job, task->id, task) || !task_needs_worker(task->state))
		return true;

	casualty_count_attempt(job, task);
	if (casualty && casualty->since && task->state == TASK_READY &&
		!task->phase)
		task->started_at = casualty->since;
	task->ran = task->state == TASK_WAITING;
	task->state = TASK_FAILED;
	task->failure =
		(Failure){.code = ERRCODE_FANOUT_DEADLINE,
				  .message = "the task was stopped by the job's deadline"};
	task->finished_at = GetCurrentTimestamp();
	if (kind_of(job)->conclude)
		kind_of(job)->conclude(job, task);
	task_save(job, task);
	return true;
}

/* In the keeper, with the job locked. */
void
deadline_fail(Job *job)
{
	Failure cause = {.code = ERRCODE_FANOUT_DEADLINE};
	List *stopped = casualty_list(job->id);
	Late late = {};
	ListCell *cell;

	/* The failures may release other tasks, which are not late. */
	late_name_all(job, stopped, &late);
	foreach (cell, stopped)
		late_fail(job, &(Task){.id = ((Casualty *) lfirst(cell))->task},
				  lfirst(cell));
	task_visit(job, TASK_STARTED, late_fail, nullptr);
	task_visit(job, TASK_WAITING, late_fail, nullptr);

	cause.message =
		late.count == 0
			? "the deadline passed"
			: psprintf("the deadline passed before these had finished: %s%s",
					   late.names.data,
					   late.count > MAX_NAMED ? " and more" : "");
	lifecycle_fail(job, &cause);
	casualty_forget(job->id);
}
