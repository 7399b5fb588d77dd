/*
 * lifecycle.c
 *		The changes of a job's state.
 *
 * Each is a change to the tables and a wakeup, so it takes effect at commit.
 * Rows are locked downwards: a job, then its tasks, then its children.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/timestamp.h"

#include "engine/activity.h"
#include "engine/blame.h"
#include "engine/continuity.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/transaction.h"
#include "engine/wakeup.h"
#include "errcodes.h"
#include "store/history.h"
#include "store/unlogged.h"

/* Inserts or updates the job, unless another holds its name or its work. */
void
lifecycle_save(Job *job)
{
	Job *rival = job_save(job);

	if (!rival)
		return;
	if (job->name)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("job \"%s\" is already under way", job->name),
				errdetail("Job " INT64_FORMAT " has that name, and %s.",
						  rival->id, job_state_name(rival)),
				errhint("Wait for it, cancel it, or choose another name."));
	lifecycle_refuse_twin(rival);
}

void
lifecycle_refuse_twin(const Job *twin)
{
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("job " INT64_FORMAT " is the same work, and %s", twin->id,
				   job_state_name(twin)),
			errdetail("A second job would do part of the work twice."),
			errhint("Go on with fanout.resume(" INT64_FORMAT
					") and fanout.wait, or start again after "
					"fanout.drop_job(" INT64_FORMAT
					").  A job with a name is never taken for a repeat.",
					twin->id, twin->id));
}

static void
lifecycle_set(Job *job, JobState state, int flags)
{
	job->state = (char) state;
	job->finished_at = job_is_unfinished(job) ? 0 : GetCurrentTimestamp();
	lifecycle_save(job);
	wakeup_job(job, WAKE_CHANGED | flags |
						(job_is_active(job) ? 0 : WAKE_HALT) |
						(job_needs_tidying(job) ? WAKE_TIDY : 0));
}

/* Task 0 stands for all tasks. */
static void
for_each_child(const Job *job, int64 task, void (*change)(Job *child))
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, job_list_children(job->id, task))
	{
		Job *child = lfirst(cell);

		if (child->state == JOB_SUCCEEDED && change != lifecycle_drop)
			continue;
		if ((child = job_lock(child->id)) != nullptr)
			change(child);
	}
}

/*
 * A parent that is resumed meanwhile locks its children, so either we see it
 * active or it sees our commit.
 */
static void
lifecycle_end(Job *job, JobState state, int flags)
{
	Job *parent = job_find_parent(job);

	job->untidy |=
		job->uuid && kind_of(job)->tidy && job->state != JOB_SUCCEEDED;
	lifecycle_set(job, state, job->untidy ? flags & ~WAKE_PURGE : flags);
	transaction_make_durable();
	if (parent && job_is_active(parent))
	{
		wakeup_tasks(parent, job->parent_task, job->parent_task);
		wakeup_job(parent, WAKE_SETTLE);
	}
}

void
lifecycle_pause(Job *job)
{
	if (!job_is_active(job))
		return;
	lifecycle_set(job, JOB_PAUSED, 0);
	for_each_child(job, 0, lifecycle_pause);
}

void
lifecycle_cancel(Job *job)
{
	if (!job_is_unfinished(job))
		return;
	lifecycle_end(job, JOB_CANCELLED, WAKE_STOP);
	for_each_child(job, 0, lifecycle_cancel);
}

void
lifecycle_cancel_children(const Job *job, int64 task)
{
	for_each_child(job, task, lifecycle_cancel);
}

/* Tasks that are running may finish. */
void
lifecycle_fail(Job *job, const Failure *cause)
{
	job->failure = *cause;
	lifecycle_end(job, JOB_FAILED, 0);
	for_each_child(job, 0, lifecycle_cancel);
	ereport(LOG_SERVER_ONLY, errcode(cause->code),
			errmsg("pg_fanout job " INT64_FORMAT " failed: %s", job->id,
				   cause->message),
			errhidestmt(true));
}

void
lifecycle_drop(Job *job)
{
	if (kind_of(job)->drop)
		kind_of(job)->drop(job);
	job->name = job->fingerprint = nullptr;
	lifecycle_end(job, JOB_DROPPED, WAKE_STOP | WAKE_PURGE);
	for_each_child(job, 0, lifecycle_drop);
}

/* Gives a failed task, which the caller has locked, a fresh start. */
static void
lifecycle_retry(const Job *job, Task *task)
{
	task->state = task->ran ? TASK_WAITING : TASK_READY;
	task->ran = task->reported = false;
	task->errors = task->setbacks = task->crashes = 0;
	task->finished_at = 0;
	task_save(job, task);
	wakeup_tasks(job, task->id, task->id);
	for_each_child(job, task->id, lifecycle_resume);
}

static bool
retry_visitor(const Job *job, Task *task, void *arg)
{
	char state = task->state;

	if (task_lock(job, task->id, task) && task->state == state)
		lifecycle_retry(job, task);
	return true;
}

/* A child that a skipped task left behind stays as it is. */
static void
resume_if_wanted(Job *child)
{
	Job *parent = job_find(child->parent);
	Task task;

	if (child->state == JOB_PAUSED ||
		(child->state == JOB_CANCELLED &&
		 task_find(parent, child->parent_task, &task) &&
		 task_needs_worker(task.state)))
		lifecycle_reopen(child);
}

/* Lets a job that is not active go on.  Its failed tasks stay failed. */
void
lifecycle_reopen(Job *job)
{
	bool was_stopped = job->state == JOB_CANCELLED;
	bool moved = job->database != MyDatabaseId;
	bool vouched = continuity_is_vouched_for(job);

	/* What the user has not been told of yet will stop the job again. */
	if ((moved || vouched) && kind_of(job)->adopt)
		kind_of(job)->adopt(job);
	if (moved || vouched)
		job->stamp = vouched ? continuity_stamp(job) : nullptr;
	if (job->failure.code == ERRCODE_FANOUT_UNLOGGED_LOST &&
		unlogged_was_lost(job->id))
		unlogged_forget(job->id);
	job->database = MyDatabaseId;

	job->resumed_at = GetCurrentTimestamp();
	job->failure = (Failure){};
	lifecycle_set(job, job->started_at ? JOB_RUNNING : JOB_PENDING,
				  WAKE_RESCAN);

	if (was_stopped)
		task_visit(job, TASK_STARTED, retry_visitor, nullptr);
	for_each_child(job, 0, resume_if_wanted);
}

/*
 * Runs a failed task again, or with 0 all of them.  "named" is for the kind.  The
 * job may be reopened too, or be left as it is.
 */
void
lifecycle_rerun(Job *job, int64 id, ArrayType *named, bool reopen)
{
	const Kind *kind = kind_of(job);
	Task task;

	if (kind->revise)
		kind->revise(job, id, named);
	if (reopen)
		lifecycle_reopen(job);

	if (id == 0)
		task_visit(job, TASK_FAILED, retry_visitor, nullptr);
	else if (task_find(job, id, &task) && task.state == TASK_FAILED)
		retry_visitor(job, &task, nullptr);

	if (kind->retried)
		kind->retried(job);
	wakeup_job(job, WAKE_CHANGED);
}

/* A pause is simply lifted; after an end, what failed runs again too. */
void
lifecycle_resume(Job *job)
{
	if (job->state == JOB_PAUSED)
		lifecycle_reopen(job);
	else if (job->state == JOB_FAILED || job->state == JOB_CANCELLED)
		lifecycle_rerun(job, 0, nullptr, true);
}

/* A child that was committed while its parent was being stopped. */
static void
lifecycle_follow_parent(int64 id)
{
	Job *job = job_lock(id);
	Job *parent = job ? job_find(job->parent) : nullptr;

	if (!job || (parent && job_is_active(parent)))
		return;
	if (!parent)
		lifecycle_drop(job);
	else if (parent->state == JOB_PAUSED)
		lifecycle_pause(job);
	else
		lifecycle_cancel(job);
}

static void
lifecycle_fail_unlogged(int64 id)
{
	static const Failure cause =
		{.code = ERRCODE_FANOUT_UNLOGGED_LOST,
		 .message = "a crash has emptied the unlogged tables that the job uses",
		 .hint = "Refill the tables, then drop the job and submit it again.  "
				 "fanout.resume goes on without what was lost."};
	Job *job = job_lock(id);

	if (job && job_is_unfinished(job) && unlogged_was_lost(id))
		lifecycle_fail(job, &cause);
}

/*
 * A worker is about to run the last job of this lineage.  If something forbids
 * that, the job is changed, and its slot becomes stale.
 */
void
lifecycle_start(List *lineage)
{
	Job *root = linitial(lineage);
	Job *job = llast(lineage);
	Job *parent =
		job != root ? list_nth(lineage, list_length(lineage) - 2) : nullptr;

	if (job->parent && !(parent && job_is_active(parent)))
		lifecycle_follow_parent(job->id);
	else if (unlogged_was_lost(root->id))
		lifecycle_fail_unlogged(root->id);
	else if (job->state == JOB_PENDING &&
			 (job = job_lock(job->id)) != nullptr && job->state == JOB_PENDING)
	{
		job->state = JOB_RUNNING;
		job->started_at = GetCurrentTimestamp();
		lifecycle_save(job);
	}
}

/* Has the job done anything, or might it yet?  A commit elsewhere may go unheard. */
bool
lifecycle_has_effects(const Job *job)
{
	return job_is_unfinished(job) || !activity_is_quiet(job) ||
		   history_tally(job->id).tasks > 0 ||
		   (job->started_at && (!job->atomic || job->server)) ||
		   job_list_children(job->id, 0) != NIL;
}

static void
lifecycle_fail_for_tasks(Job *job, int64 failed, const char *reason)
{
	Failure failure;
	Task first;

	if (!task_first(job, TASK_FAILED, &first))
		return;
	failure = blame_task(job, &first, failed);
	if (reason)
		failure.detail = failure.detail
							 ? psprintf("%s\n%s", failure.detail, reason)
							 : pstrdup(reason);
	lifecycle_fail(job, &failure);
}

/* Ends the job, if all its tasks and children have ended. */
void
lifecycle_settle(int64 id)
{
	Job *job = job_lock(id);
	int64 failed = 0;
	int64 left;

	if (!job || !job_is_active(job) || job_is_open(job))
		return;

	left = job->tasks - history_tally(id).tasks;
	if (left > 0)
	{
		failed = task_count(job, TASK_FAILED);
		left -= failed + task_count(job, TASK_SKIPPED);
	}
	if (left > 0 && failed > 0 && kind_of(job)->count_held)
		left -= kind_of(job)->count_held(job);
	if (left > 0 || job_find_unfinished_child(id, 0))
		return;

	if (failed > 0)
	{
		lifecycle_fail_for_tasks(job, failed, nullptr);
		return;
	}
	if (!job->parent)
	{
		job->fingerprint = nullptr;
		unlogged_forget(id);
	}
	lifecycle_end(job, JOB_SUCCEEDED, 0);
}

void
lifecycle_stop_early(int64 id, const char *reason)
{
	Job *job = job_lock(id);

	if (job && job_is_active(job))
		lifecycle_fail_for_tasks(job, task_count(job, TASK_FAILED), reason);

	/* Whoever stopped it first may not have said so yet, and we must not go on. */
	if (job)
		wakeup_job(job, WAKE_CHANGED);
}

/* A task has found that none could go on and be sure of the result. */
void
lifecycle_refuse(int64 id, const Failure *cause)
{
	Job *job = job_lock(id);

	if (job && job_is_active(job))
		lifecycle_fail(job, &(Failure){.code = ERRCODE_FANOUT_CANNOT_RESUME,
									   .message = cause->message,
									   .detail = cause->detail,
									   .hint = cause->hint});
}
