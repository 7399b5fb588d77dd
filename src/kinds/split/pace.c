/*
 * pace.c
 *		How many rows a range should have.
 *
 * A task should last a target time: long enough to outweigh its fixed cost, and
 * short enough to keep nobody from its rows for long.  Each worker learns from its
 * own tasks how many rows fit in that time.
 */
#include "postgres.h"

#include <math.h>

#include "datatype/timestamp.h"

#include "kinds/split/pace.h"

constexpr double TARGET_SECONDS = 0.4;
constexpr double LONG_TARGET_SECONDS = 0.7;
constexpr int PATIENCE = 4; /* times the target, until a range is halved */
constexpr int MAX_GROWTH = 16;
constexpr int OUTWEIGH = 3; /* a task lasts so many times its fixed cost */

typedef struct Timing
{
	double rows;
	double seconds;
} Timing;

static struct
{
	double rows; /* that fit the target; 0: unknown */
	bool growing;
	double least_target; /* for the sake of the fixed cost */
	Timing last;
	Timing slowest;
} pace = {.growing = true};

static double
pace_target(const Recipe *recipe)
{
	return Max(pace.least_target,
			   recipe->prefers_large ? LONG_TARGET_SECONDS : TARGET_SECONDS);
}

/*
 * Were the target near what a task costs whatever its size, ranges would shrink and
 * shrink.  Where the planner expects such a cost, a line through this task and the
 * slowest one gives it.  Elsewhere timings are too noisy for that, and we believe
 * in one only if far fewer rows took about as long.
 */
static void
learn_fixed_cost(const Recipe *recipe, Timing task)
{
	if (recipe->prefers_large && task.seconds < pace.slowest.seconds &&
		task.seconds > pace_target(recipe) &&
		task.rows <= pace.slowest.rows / 2)
	{
		double per_row = (pace.slowest.seconds - task.seconds) /
						 (pace.slowest.rows - task.rows);

		pace.least_target =
			Max(pace.least_target,
				OUTWEIGH * (task.seconds - task.rows * per_row));
		pace.slowest = task;
	}
	else if (task.seconds >= pace.slowest.seconds)
		pace.slowest = task;

	if (task.seconds > pace_target(recipe) && task.rows <= pace.last.rows / 2 &&
		task.seconds > 0.8 * pace.last.seconds)
		pace.least_target = 2 * task.seconds;
	pace.last = task;
}

void
pace_learn(const Recipe *recipe, double rows, double seconds)
{
	double target;
	double fit;

	learn_fixed_cost(recipe, (Timing){rows, seconds});
	target = pace_target(recipe);
	fit = rows * Min(target / Max(seconds, 1e-6), MAX_GROWTH);
	if (seconds > target || fit > pace.rows)
	{
		pace.growing = fit > 1.3 * pace.rows && seconds < 0.8 * target;
		pace.rows = fit;
	}
	else
		pace.growing = false;
}

void
pace_learn_timeout(double rows)
{
	pace.rows = Max(1, rows / PATIENCE);
	pace.growing = false;
}

double
pace_rows(const Job *job)
{
	const Recipe *recipe = recipe_of(job);
	double rows = pace.rows > 0 ? pace.rows : recipe->first_rows;

	if (recipe->chunk_rows > 0)
		return recipe->chunk_rows;

	/* Rows are charged when a task is done, so they should come in small lots. */
	if (job->max_row_rate > 0)
		rows = Min(rows, job->max_row_rate * TARGET_SECONDS / 2);
	return Max(rows, recipe->least_rows);
}

bool
pace_may_grow(const Job *job)
{
	const Recipe *recipe = recipe_of(job);

	return (pace.growing || recipe->prefers_large) && recipe->chunk_rows == 0 &&
		   job->max_row_rate == 0;
}

/* Each timeout allows a little longer, in case it is not the rows that take the time. */
int64
pace_patience(const Recipe *recipe, int timeouts)
{
	return (int64) (PATIENCE * pace_target(recipe) * pow(1.3, timeouts) *
					USECS_PER_SEC);
}
