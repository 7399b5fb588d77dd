/*
 * task.c
 *		Running a range, and cutting one that is too large, too slow or fails.
 *
 * A cut is a turn of its own: the task adds tasks for all pieces but the first,
 * becomes that one, and is run again at once.  So the search for a bad key goes
 * deep before it goes wide, and a statement that fails everywhere stops early.
 */
#include "postgres.h"

#include <math.h>

#include "access/parallel.h"
#include "access/xact.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "engine/arguments.h"
#include "engine/statement.h"
#include "engine/submit.h"
#include "errcodes.h"
#include "kinds/kinds.h"
#include "kinds/split/bulk.h"
#include "kinds/split/plan.h"
#include "kinds/split/watch.h"

/* A task's flags */
#define RANGE_HALVE (1 << 0)  /* it timed out, or met locks */
#define RANGE_NARROW (1 << 1) /* it failed on its data */
#define RANGE_ONE_KEY (1 << 2)
#define RANGE_WAS_CUT (1 << 3) /* in this turn */
#define RANGE_SIZED (1 << 4)   /* most of its rows have one key */
#define RANGE_TIMEOUT                                                          \
	(1 << 8) /* and up: how often it or its forebears timed out */

#define NARROWING_PIECES 8
#define MAX_PIECES 64

#define TARGET_SECONDS 0.4
#define LONG_TARGET_SECONDS 0.7
#define PATIENCE 4 /* times the target, until a range is halved */
#define MAX_GROWTH 16

/* Meanwhile, it keeps others from the rows that it has. */
#define LOCK_TIMEOUT "500ms"

/* What this worker has learnt of the statement's speed. */
static struct
{
	double rows; /* that fit the target; 0: unknown */
	bool growing;
	double target;
	double last_rows;
	double last_seconds;
} pace = {.growing = true, .target = TARGET_SECONDS};

static void
pace_learn(double rows, double seconds)
{
	double fit;

	/* If fewer rows took as long, it is not the rows that take the time. */
	if (seconds > pace.target && rows <= pace.last_rows / 2 &&
		seconds > 0.8 * pace.last_seconds)
		pace.target = 2 * seconds;
	pace.last_rows = rows;
	pace.last_seconds = seconds;

	fit = rows * Min(pace.target / Max(seconds, 1e-6), MAX_GROWTH);
	if (seconds > pace.target || fit > pace.rows)
	{
		pace.growing = fit > 1.3 * pace.rows && seconds < 0.8 * pace.target;
		pace.rows = fit;
	}
	else
		pace.growing = false;
}

static double
wanted_rows(const Job *job, const Recipe *recipe)
{
	double rows = pace.rows > 0 ? pace.rows : recipe->first_rows;

	if (recipe->chunk_rows > 0)
		return recipe->chunk_rows;

	/* Rows are charged when a task is done, so they should come in small lots. */
	if (job->max_row_rate > 0)
		rows = Min(rows, job->max_row_rate * TARGET_SECONDS / 2);
	return Max(rows, recipe->least_rows);
}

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
			 is_oversize(range, wanted_rows(job, recipe_of(job)))));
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

/* Each timeout allows a little longer, in case it is not the rows that take the time. */
static void
split_policy(const Job *job, const Task *task, Policy *policy)
{
	const Recipe *recipe = recipe_of(job);
	Range *range = range_of_task(recipe, task);
	int timeouts = task->flags / RANGE_TIMEOUT;
	int64 patience =
		(int64) (PATIENCE * pace.target * pow(1.3, timeouts) * USECS_PER_SEC);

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
	List *pieces =
		remedy ? cut_evenly(recipe, range,
							remedy == RANGE_HALVE ? 2 : NARROWING_PIECES)
			   : cut_to_size(recipe, range, wanted_rows(job, recipe),
							 pace.growing && recipe->chunk_rows == 0 &&
									 job->max_row_rate == 0
								 ? 2
								 : MAX_PIECES);
	int added = list_length(pieces) - 1;
	Task *tasks = palloc0(added * sizeof(Task));

	task->flags &= ~(remedy | RANGE_SIZED);
	for (int i = 0; i < added; i++)
	{
		range_to_task(recipe, list_nth(pieces, i + 1), &tasks[i]);
		tasks[i].flags = task->flags;
	}
	submit_more(job, tasks, added);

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
static void
adopt_time(TimestampTz time)
{
	ParallelWorkerNumber = 0;
	SetParallelStartTimestamps(time, time);
	ParallelWorkerNumber = -1;
}

static int64
run_between(const Job *job, const Range *range)
{
	const Recipe *recipe = recipe_of(job);
	Bound first = range_probe(recipe, range, false, 0);
	Bound last = first ? range_last_key(recipe, range) : NULL;
	Task keys = {0};

	if (!last)
		return 0;
	keys.args = arguments_from_strings((const char *[]){first[0], last[0]}, 2);
	return statement_run(job->statement, arguments_of(job, &keys), true);
}

static int64
run_rewritten(const Recipe *recipe, const Range *range)
{
	int64 rows;

	watch_statement(recipe);
	if (recipe->written)
		bulk_allow();
	rows =
		statement_run_into(range_statement(recipe, range), NULL, true,
						   recipe->guarded ? watch_new_rows() : None_Receiver);
	watch_end();
	return rows;
}

static int64
split_run(const Job *job, Task *task, const Policy *policy)
{
	const Recipe *recipe = recipe_of(job);
	Range *range = range_of_task(recipe, task);
	TimestampTz start = GetCurrentTimestamp();
	int64 rows;

	if (recipe->prefers_large)
		pace.target = Max(pace.target, LONG_TARGET_SECONDS);
	watch_begin(recipe);
	if (needs_cut(job, task, range))
	{
		split_cut(job, task, range);
		return 0;
	}

	/* Compiling would be paid for in every task. */
	SetConfigOption("jit", "off", PGC_USERSET, PGC_S_SESSION);
	if (can_be_cut(task, range))
		SetConfigOption("lock_timeout", LOCK_TIMEOUT, PGC_USERSET,
						PGC_S_SESSION);
	adopt_time(pg_strtoint64(recipe->time));

	rows =
		recipe->pieces ? run_rewritten(recipe, range) : run_between(job, range);
	if (can_be_cut(task, range))
		pace_learn(Max(range->rows, 1),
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
	task->failure = (Failure){0};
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
			pace.rows = Max(1, range->rows / 4);
			pace.growing = false;
		}
		task_start_over(task);
	}
	else if (task->state == TASK_SUCCEEDED)
		task->args = NULL; /* the label says it all */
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

const Kind split_kind = {
	.name = "split",
	.once = true,
	.policy = split_policy,
	.run = split_run,
	.conclude = split_conclude,
	.weigh = split_weigh,
	.weigh_job = split_weigh_job,
};
