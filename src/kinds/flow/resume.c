/*
 * resume.c
 *		Going on with a run after steps have failed.
 *
 * flow_revise settles which steps run again, and with what definition.  The
 * engine then makes the failed ones ready, and flow_retried works out anew what
 * that means for the steps after them.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "engine/activity.h"
#include "engine/arguments.h"
#include "engine/lifecycle.h"
#include "kinds/flow/flow.h"
#include "store/history.h"

#define STEPS_HINT                                                             \
	"Name the steps that must run again, as in fanout.resume(" INT64_FORMAT    \
	", steps => ARRAY['a', 'b']).  The failed steps and all that follow any "  \
	"of these then run too; the array may be empty."

typedef struct Member
{
	Step *step;
	List *parents; /* their task ids */
	Task task;
	bool named;
	bool follows; /* a step that runs again */
} Member;

/* A step that has no row has succeeded. */
static void
task_read(const Job *job, int64 id, Task *task)
{
	if (!task_find(job, id, task))
		*task = (Task){.job = job->id, .id = id, .state = TASK_SUCCEEDED};
}

/* Returns an array indexed by task id. */
static Member *
run_read(const Job *job)
{
	Member *members = palloc0((job->tasks + 1) * sizeof(Member));
	ListCell *cell;

	foreach (cell, step_list_run(job->id))
	{
		Step *step = lfirst(cell);

		members[step->task].step = step;
		task_read(job, step->task, &members[step->task].task);
		for (int i = 0; i < step_count_followers(step); i++)
		{
			Member *follower = &members[step_follower(step, i)];

			follower->parents =
				lappend_int(follower->parents, (int) step->task);
		}
	}
	return members;
}

static void
run_mark_named(const Job *job, Member *members, ArrayType *named)
{
	char **names = arguments_to_strings(named);

	for (int i = 0; i < array_count(named); i++)
	{
		int64 id = 1;

		while (id <= job->tasks &&
			   strcmp(members[id].step->name, names[i]) != 0)
			id++;
		if (id > job->tasks)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
					errmsg("job " INT64_FORMAT " has no step \"%s\"", job->id,
						   names[i]));
		members[id].named = true;
	}
}

/* Has a step that comes after a failure had any effect, or is it about to? */
static bool
handler_has_run(const Job *job, const Member *member)
{
	const Task *task = &member->task;

	if (task->state == TASK_SUCCEEDED)
		return true;
	if (!member->follows || task->state == TASK_BLOCKED ||
		task->state == TASK_SKIPPED)
		return false;
	return task->ran || task->state == TASK_WAITING ||
		   (!member->step->atomic && task->attempts > 0) ||
		   (job_is_active(job) && task->state != TASK_FAILED);
}

static void
refuse_after_handler(const Job *job, const Step *step)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot simply go on with job " INT64_FORMAT
				   ": step \"%s\", with run_if \"%s\", has already run",
				   job->id, step->name, step->run_if),
			errdetail("It may have cleaned up what the remaining steps need."),
			errhint(STEPS_HINT, job->id));
}

/* The step's statement is to run again, so its children are of no more use. */
static void
member_drop_children(const Job *job, const Member *member, bool insist)
{
	ListCell *cell;

	foreach (cell, job_list_children(job->id, member->task.id))
	{
		Job *child = job_lock(((Job *) lfirst(cell))->id);

		if (child && !insist && lifecycle_has_effects(child))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot simply go on with job " INT64_FORMAT
						   ": step \"%s\" has changed, and job " INT64_FORMAT
						   " has done part of its work",
						   job->id, member->step->name, child->id),
					errdetail("The new statement may do that part again."),
					errhint(STEPS_HINT, job->id));
		if (child)
			lifecycle_drop(child);
	}
}

/* Takes the step's present definition.  Returns whether its statement differs. */
static bool
member_refresh(Job *job, const Flow *flow, Member *member)
{
	Step *step = member->step;
	Step *current = flow ? step_find(flow->id, step->name) : nullptr;
	bool differs = current && strcmp(current->statement, step->statement) != 0;

	if (!current)
		return false;
	step->statement = current->statement;
	step->server = current->server;
	step->atomic = current->atomic;
	step->retries = current->retries;
	step->timeout = current->timeout;
	step_save(step);
	job_take_step(job, step);
	return differs;
}

/* As if it had never run.  flow_retried will find out what it waits for. */
static void
member_reset(const Job *job, const Member *member)
{
	Task task = {.job = job->id,
				 .id = member->task.id,
				 .state = TASK_BLOCKED,
				 .label = member->step->name,
				 .token = member->step->server ? GetCurrentTimestamp() : 0};
	Task old;

	if (task_lock(job, task.id, &old))
		task.tid = old.tid;
	task_save(job, &task);
}

/* A step that a user has given up stays so, unless it is named. */
static bool
task_is_given_up(const Task *task)
{
	return task->state == TASK_SKIPPED && !(task->flags & STEP_BYPASSED);
}

/* "named" is NULL for a plain resume or a retry. */
void
flow_revise(Job *job, int64 only, ArrayType *named)
{
	Flow *flow = flow_find(job->statement, job->owner);
	Member *members;
	Bitmapset *revoked = nullptr;

	if (named && (job_is_unfinished(job) || !activity_is_quiet(job)))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot run steps of job " INT64_FORMAT
					   " again before it has ended",
					   job->id),
				errhint("Wait for it, or cancel it and then wait for it."));

	members = run_read(job);
	if (named)
		run_mark_named(job, members, named);

	for (Member *member = &members[1]; member <= &members[job->tasks]; member++)
	{
		bool retried = member->task.state == TASK_FAILED &&
					   (only == 0 || only == member->task.id);
		bool afresh = named && (member->named || member->follows);

		if (!named && step_is_handler(member->step) &&
			handler_has_run(job, member))
			refuse_after_handler(job, member->step);
		if (!(retried || member->named || member->follows))
			continue;

		for (int i = 0; i < step_count_followers(member->step); i++)
			members[step_follower(member->step, i)].follows = true;
		if (task_is_given_up(&member->task) && !member->named)
			continue;

		if (member->named || retried)
			afresh |= member_refresh(job, flow, member);
		if (!afresh)
			continue;
		if (member->task.state == TASK_SUCCEEDED)
			revoked = bms_add_member(revoked, (int) member->task.id);
		member_drop_children(job, member, named != nullptr);
		member_reset(job, member);
	}

	history_revoke(job->id, revoked);
	lifecycle_save(job);
}

/* Counts off the parents that have ended, as they are now. */
static void
member_recount(const Job *job, const Member *member, Task *task)
{
	ListCell *cell;

	task->flags &= STEP_BYPASSED;
	task->blockers = list_length(member->parents);
	foreach (cell, member->parents)
	{
		Task parent;

		task_read(job, lfirst_int(cell), &parent);
		if (task_has_ended(parent.state) && !step_awaits_parents(&parent))
			step_count_parent(task, parent.state);
	}
}

/* Recounts a task.  Most that were let go stay so, and may be running. */
static bool
member_must_change(const Job *job, const Member *member, Task *task)
{
	if (task->state == TASK_FAILED)
		return false;
	member_recount(job, member, task);
	return task->state == TASK_BLOCKED || task->state == TASK_SKIPPED ||
		   task->blockers > 0;
}

/*
 * Parents are counted under the task's lock.  One that ends meanwhile is either
 * seen to have, or counts itself off after us.  Until we have that lock, a run
 * that goes on may release the step, and even finish it.
 */
void
flow_retried(Job *job)
{
	Member *members = run_read(job);

	for (int64 id = 1; id <= job->tasks; id++)
	{
		Member *member = &members[id];
		Task task;

		task_read(job, id, &task);
		if (!member_must_change(job, member, &task))
			continue;
		if (!task_lock(job, id, &task))
			task.state = TASK_SUCCEEDED;
		if (!member_must_change(job, member, &task))
			continue;
		if (task.state == TASK_STARTED || task.state == TASK_WAITING ||
			task.state == TASK_SUCCEEDED)
			refuse_after_handler(job, member->step);

		if (!task_is_given_up(&task))
		{
			task.state = TASK_BLOCKED;
			task.flags &= ~STEP_BYPASSED;
			task.due = 0;
			if (task.blockers == 0)
				step_decide(job, member->step, &task);
		}
		task_save(job, &task);
	}
}
