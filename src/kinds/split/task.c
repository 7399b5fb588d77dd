/*
 * task.c
 *		Running a range, and cutting one that is too large, too slow or fails.
 *
 * A cut is a turn of its own: the task adds tasks for all pieces but the first,
 * becomes that one, and is run again at once.  So the search for a bad key goes
 * deep before it goes wide, and a statement that fails everywhere stops early.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "engine/arguments.h"
#include "engine/away.h"
#include "engine/continuity.h"
#include "engine/statement.h"
#include "engine/submit.h"
#include "engine/transaction.h"
#include "errcodes.h"
#include "kinds/kinds.h"
#include "kinds/split/pace.h"
#include "kinds/split/task.h"
#include "kinds/split/watch.h"
#include "ranges/bulk.h"
#include "ranges/plan.h"

/* A task's flags */
constexpr int RANGE_HALVE = 1 << 0;	 /* it timed out, or met locks */
constexpr int RANGE_NARROW = 1 << 1; /* it failed on its data */
constexpr int RANGE_ONE_KEY = 1 << 2;
constexpr int RANGE_WAS_CUT = 1 << 3; /* in this turn */
constexpr int RANGE_SIZED = 1 << 4;	  /* most of its rows have one key */

/* This bit and those above it count how often it or its forebears timed out */
constexpr int RANGE_TIMEOUT = 1 << 8;

constexpr int NARROWING_PIECES = 8;
constexpr int MAX_PIECES = 64;

/* Meanwhile, it keeps others from the rows that it has. */
#define LOCK_TIMEOUT "500ms"

static bool
can_be_cut(const Task *task, const Range *range)
{
	return !(task->flags & RANGE_ONE_KEY) && !range->nulls;
}

static bool
needs_cut(const Job *job, const Task *task, const Range *range)
{
	return can_be_cut(task, range) &&
		   ((task->flags & (RANGE_HALVE | RANGE_NARROW)) ||
			(!(task->flags & RANGE_SIZED) &&
			 is_oversize(range, pace_rows(job))));
}

/* How to cut a range that ended with this error; 0 if it would fail again anyway. */
static int
remedy_for(int code)
{
	if (code == ERRCODE_QUERY_CANCELED || code == ERRCODE_LOCK_NOT_AVAILABLE ||
		ERRCODE_TO_CATEGORY(code) == ERRCODE_TRANSACTION_ROLLBACK)
		return RANGE_HALVE;

	switch (ERRCODE_TO_CATEGORY(code))
	{
		case 0:
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_FEATURE_NOT_SUPPORTED:
		case ERRCODE_INVALID_TRANSACTION_STATE:
		case ERRCODE_INVALID_TRANSACTION_TERMINATION:
		case ERRCODE_INVALID_SCHEMA_NAME:
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
		case ERRCODE_TO_CATEGORY(ERRCODE_FANOUT_NOT_SPLITTABLE):
			return 0;
		default:
			return RANGE_NARROW;
	}
}

static void
split_policy(const Job *job, const Task *task, Policy *policy)
{
	const Recipe *recipe = recipe_of(job);
	Range *range = range_of_task(recipe, task);
	int64 patience = pace_patience(recipe, task->flags / RANGE_TIMEOUT);

	if (task->failure.code == ERRCODE_FANOUT_NOT_SPLITTABLE ||
		(can_be_cut(task, range) && remedy_for(task->failure.code)))
		policy->retries = 0;

	if (needs_cut(job, task, range))
		policy->timeout = 0;
	else if (can_be_cut(task, range) && recipe->chunk_rows == 0 &&
			 (recipe->least_rows <= 1 || range->rows > 2 * recipe->least_rows))
		policy->timeout =
			policy->timeout > 0 ? Min(policy->timeout, patience) : patience;
}

static void
split_cut(const Job *job, Task *task, const Range *range)
{
	const Recipe *recipe = recipe_of(job);
	int remedy = task->flags & (RANGE_HALVE | RANGE_NARROW);

	/* Pieces are never joined again, so while the size may grow we take just one. */
	List *pieces =
		remedy ? cut_evenly(recipe, range,
							remedy == RANGE_HALVE ? 2 : NARROWING_PIECES)
			   : cut_to_size(recipe, range, pace_rows(job),
							 pace_may_grow(job) ? 2 : MAX_PIECES);
	int added = list_length(pieces) - 1;
	Task *tasks = palloc0(added * sizeof(Task));

	task->flags &= ~(remedy | RANGE_SIZED);
	for (int i = 0; i < added; i++)
	{
		range_to_task(recipe, list_nth(pieces, i + 1), &tasks[i]);
		tasks[i].flags = task->flags;
	}
	submit_more(job, tasks, added);

	/* A mark of the smaller range must not pass for one of the whole. */
	task->token += job->server != nullptr;
	range_to_task(recipe, linitial(pieces), task);
	task->flags |= RANGE_WAS_CUT | (added == 0 ? RANGE_SIZED : 0);
	if (remedy && added == 0)
	{
		task->flags |= RANGE_ONE_KEY;
		task->label =
			range->low ? bound_label(recipe, range->low) : task->label;
	}
}

/* Fixes now() and its kin, wherever they are called from, as a parallel worker does. */
void
adopt_time(TimestampTz time)
{
	ParallelWorkerNumber = 0;
	SetParallelStartTimestamps(time, time);
	ParallelWorkerNumber = -1;
}

/* The hook that keeps a task on its index is not there, nor anything but a switch. */
static int64
run_there(const Job *job, const Task *task, const Range *range,
		  const char *text, ArrayType *keys)
{
	const Recipe *recipe = recipe_of(job);
	bool in_range = true;
	Call call = {.server = job->server,
				 .text = text,
				 .atomic = true,
				 .nparams = job_count_params(job),
				 .types = job_param_types(job),
				 .values = keys ? arguments_to_strings(keys) : nullptr,
				 .settings = list_make1("jit=off"),
				 .all_true = recipe->guarded ? &in_range : nullptr};
	int64 rows;

	if (can_be_cut(task, range))
		call.settings = lappend(call.settings, "lock_timeout=" LOCK_TIMEOUT);
	if (recipe->alone && recipe->indexed)
		call.settings = lappend(call.settings, "enable_seqscan=off");
	rows = away_run(job, task, &call);
	if (!in_range)
		watch_raise_moved_key();
	return rows;
}

static int64
run_between(const Job *job, const Task *task, const Range *range)
{
	const Recipe *recipe = recipe_of(job);
	Bound first = range_probe(recipe, range, false, 0);
	Bound last = first ? range_last_key(recipe, range) : nullptr;
	ArrayType *keys;
	int64 rows = 0;

	/* An attempt that we did not hear the end of may have deleted them all. */
	if (!last)
		return job->server && away_was_done(job, task, &rows) ? rows : 0;
	keys = arguments_from_strings((const char *[]){first[0], last[0]}, 2);
	if (job->server)
		return run_there(job, task, range, recipe->text, keys);
	return job_run_statement(job, task, job->statement, keys);
}

int64
run_rewritten(const Recipe *recipe, const Range *range, Snapshot snapshot,
			  bool *side_effects)
{
	int64 rows;

	watch_statement(recipe);
	if (recipe->written)
		bulk_allow();
	rows = statement_run_at(range_statement(recipe, range), snapshot,
							recipe->guarded ? watch_new_rows() : None_Receiver);
	*side_effects |= watch_end();
	return rows;
}

static int64
split_run(const Job *job, Task *task, const Policy *policy)
{
	const Recipe *recipe = recipe_of(job);
	Range *range = range_of_task(recipe, task);
	TimestampTz start = GetCurrentTimestamp();
	static Site site;
	int64 rows;

	site = (Site){.server = job->server, .session = job->session};
	current_site = &site;

	key_require_order(&site, recipe->order_test);
	if (!job->server)
		watch_begin(recipe);
	if (needs_cut(job, task, range))
	{
		/* The pieces of a range that is done, or whose cut is lost, would run twice. */
		if (job->server && away_was_done(job, task, &rows))
			return rows;
		if (job->server)
			transaction_make_durable();
		split_cut(job, task, range);
		return 0;
	}

	/* Compiling would be paid for in every task. */
	SetConfigOption("jit", "off", PGC_USERSET, PGC_S_SESSION);
	if (can_be_cut(task, range))
		SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_USERSET,
						PGC_S_SESSION);
	adopt_time(recipe->time);

	if (!recipe->pieces)
		rows = run_between(job, task, range);
	else if (job->server)
		rows = run_there(job, task, range, range_statement(recipe, range),
						 nullptr);
	else
		rows = run_rewritten(recipe, range, nullptr, &(bool){false});
	if (can_be_cut(task, range))
		pace_learn(recipe, Max(range->rows, 1),
				   (double) (GetCurrentTimestamp() - start) / USECS_PER_SEC);
	task->weight = (int64) range->rows;
	return rows;
}

static void
task_start_over(Task *task)
{
	task->state = TASK_READY;
	task->attempts = task->errors = task->setbacks = 0;
	task->finished_at = 0;
	task->failure = (Failure){};
}

static void
split_conclude(const Job *job, Task *task)
{
	const Recipe *recipe = recipe_of(job);
	Range *range = range_of_task(recipe, task);
	int code = task->state == TASK_FAILED ? task->failure.code : 0;

	task->stops_job = code == ERRCODE_FANOUT_NOT_SPLITTABLE;
	if (task->state == TASK_SUCCEEDED && (task->flags & RANGE_WAS_CUT))
	{
		task->flags &= ~RANGE_WAS_CUT;
		task_start_over(task);
	}
	else if (remedy_for(code) && !task->ran && can_be_cut(task, range) &&
			 !(task->flags & (RANGE_HALVE | RANGE_NARROW)))
	{
		task->flags |= remedy_for(code);
		if (code == ERRCODE_QUERY_CANCELED)
		{
			task->flags += RANGE_TIMEOUT;
			pace_learn_timeout(range->rows);
		}
		task_start_over(task);
	}
	else if (task->state == TASK_SUCCEEDED)
		task->args = nullptr; /* the label says it all */
}

static double
split_weigh(const Job *job, const Task *task)
{
	return range_of_task(recipe_of(job), task)->rows;
}

static double
split_weigh_job(const Job *job)
{
	return recipe_of(job)->table_rows;
}

/* The original may have cut ranges since, so its marks need not mean ours. */
static void
split_adopt(const Job *job)
{
	if (job->server && continuity_is_broken(job))
		ereport(ERROR, errcode(ERRCODE_FANOUT_CANNOT_RESUME),
				errmsg("cannot go on with job " INT64_FORMAT
					   ": it has done more on server \"%s\" than this "
					   "database knows of",
					   job->id, job->server),
				errdetail(
					"This database was cloned, restored or promoted, and the "
					"original went on with the job."),
				errhint("Let the original finish, or drop the job and split a "
						"statement that passes over the rows that are done."));
}

const Kind split_kind = {
	.name = "split",
	.once = true,
	.policy = split_policy,
	.run = split_run,
	.conclude = split_conclude,
	.weigh = split_weigh,
	.weigh_job = split_weigh_job,
	.adopt = split_adopt,
	.tidy = away_tidy,
};
