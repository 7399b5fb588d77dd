/*
 * climb.c
 *		Finding a job's number of workers by measuring.
 *
 * The launcher measures the rate of tasks over a window, changes the count, and
 * measures again.  A step up is kept if the rate rose nearly in step, and a
 * step down if the rate hardly fell.  A step that is not kept is followed by a
 * rest, each longer than the last.
 *
 * Looks at what the workers are doing spare most trials: more workers can help
 * only those that wait for something other than a core, their own
 * writes or each other.
 *
 * Everything here needs shared->lock.
 */
#include "postgres.h"

#include <time.h>

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "engine/crew.h"
#include "engine/engine.h"

constexpr int TICK_MS = 20;
constexpr int SLOW_TICK_MS = 250;
constexpr int WINDOW_MS = 100; /* and two tasks for each worker */
constexpr int FIRST_REST_MS = 500;
constexpr int LONGEST_REST_MS = 30000;
constexpr int CEILING_MS = 30000;

/* Tasks too long to measure: a few start soon, and more with caution. */
constexpr int FEW_TASKS = 16;
constexpr int FEW_TASKS_MS = 40;
constexpr int MORE_TASKS_MS = 2000;

/* The part of a change in workers that must show in the rate. */
constexpr double WORTHWHILE = 0.35;
constexpr double IN_FULL = 0.75;

void
climb_init(Climb *climb)
{
	*climb = (Climb){.target = engine_cores(),
					 .ceiling = INT_MAX,
					 .rest_ms = FIRST_REST_MS};
}

/* A remote server has refused a connection: make do with so many workers. */
void
climb_back_off(Climb *climb, int workers)
{
	climb->ceiling = Min(climb->ceiling, workers);
	climb->ceiling_until =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(), CEILING_MS);
	climb->target = Min(climb->target, workers);
	climb->from_workers = 0;
}

/* Has the process been off the cores since we last looked? */
static bool
worker_is_dormant(const Worker *worker, TimestampTz now)
{
	static struct Look
	{
		TimestampTz at;
		int64 used; /* microseconds of CPU */
	} *looks;
	struct Look *last;
	struct Look before;
	struct timespec used;
	clockid_t clock;

	if (clock_getcpuclockid(worker->proc->pid, &clock) != 0 ||
		clock_gettime(clock, &used) != 0)
		return false;

	if (!looks)
		looks = MemoryContextAllocZero(TopMemoryContext,
									   max_worker_processes * sizeof(*looks));
	last = &looks[worker - shared->workers];
	before = *last;
	*last =
		(struct Look){now, used.tv_sec * USECS_PER_SEC + used.tv_nsec / 1000};
	return last->used == before.used &&
		   now - before.at < (int64) 2 * SLOW_TICK_MS * 1000;
}

static void
climb_sample(Crew *crew, TimestampTz now)
{
	Climb *climb = &crew->climb;
	dlist_iter iter;

	dlist_foreach (iter, &crew->workers)
	{
		Worker *worker = worker_of(iter);
		uint32 class;

		if (worker->state != WORKER_BUSY)
			continue;

		/* Not all code reports what it waits for. */
		class = worker_wait_class(worker);
		climb->samples++;
		if (class == PG_WAIT_LOCK)
			climb->contended++;
		else if (class == PG_WAIT_IO)
			climb->sleeping +=
				worker->proc->wait_event_info == WAIT_EVENT_DATA_FILE_READ;
		else if (class != PG_WAIT_LWLOCK &&
				 (class != 0 || worker_is_dormant(worker, now)))
			climb->sleeping++;
	}
}

static double
stretch_rate(const Stretch *from, const Stretch *to)
{
	return (double) (to->work - from->work) * USECS_PER_SEC /
		   (double) (to->start - from->start);
}

static void
climb_rest(Climb *climb, TimestampTz now)
{
	climb->from_workers = 0;
	climb->rest_until = TimestampTzPlusMilliseconds(now, climb->rest_ms);
	climb->rest_ms = Min(climb->rest_ms * 2, LONGEST_REST_MS);
}

/* Was the step on trial worth it?  If not, it is taken back. */
static bool
climb_judge(Climb *climb, double rate)
{
	bool up = climb->target > climb->from_target;
	double effect;

	/* The pool had no more to give: keep asking. */
	if (climb->workers == climb->from_workers)
		return false;

	effect = (rate / climb->from_rate - 1) /
			 ((double) climb->workers / climb->from_workers - 1);
	if (up == (effect >= WORTHWHILE))
	{
		climb->proven_rate = up && effect >= IN_FULL ? rate : 0;
		climb->rest_ms = FIRST_REST_MS;
		return true;
	}
	if (!up && effect >= IN_FULL)
		climb->proven_rate = climb->from_rate;
	climb->target = climb->from_target;
	climb->down_next = up;
	return false;
}

/* Begins a trial, if a step in either direction holds any promise. */
static bool
climb_step(Climb *climb, double rate)
{
	int workers = climb->workers;
	bool up = workers == climb->target && workers < climb->ceiling &&
			  climb->sleeping * 4 >= climb->samples;
	bool down = (workers > engine_cores() ||
				 (workers > 1 && climb->contended * 2 >= climb->samples)) &&
				(climb->proven_rate == 0 || rate < 0.8 * climb->proven_rate);

	/* Whatever took the count below the cores may be over. */
	up |= workers == climb->target && workers < engine_cores() &&
		  climb->from_workers == 0;
	if (!up && !down)
		return false;

	climb->from_target = climb->target;
	climb->from_workers = workers;
	climb->from_rate = rate;
	climb->down_next = down && (climb->down_next || !up);
	climb->target = climb->down_next ? workers - Max(1, workers / 4)
									 : Min(workers * 2, climb->ceiling);
	return true;
}

/* No task has finished yet. */
static void
climb_blind(Climb *climb, int64 elapsed_ms)
{
	bool few = climb->target < Max(FEW_TASKS, 2 * engine_cores());
	int off_core = climb->sleeping + (few ? climb->contended : 0);

	if (elapsed_ms >= (few ? FEW_TASKS_MS : MORE_TASKS_MS) &&
		climb->workers == climb->target && climb->from_workers == 0 &&
		off_core * 4 >= climb->samples * 3)
		climb->target = Min(climb->target * 2, climb->ceiling);
}

static void
climb_measure(JobSlot *slot, const Stretch *now)
{
	Climb *climb = &slot->crew->climb;
	int64 elapsed_ms = (now->start - climb->window.start) / 1000;
	uint64 done = now->done - climb->window.done;
	double rate;

	/* Only a steady crew with work in hand says anything about the count. */
	if (slot->busy == 0 || slot->busy != climb->workers ||
		slot->busy + slot->waiting != slot->nworkers ||
		slot->busy > climb->target || crew_backlog(slot) == 0)
	{
		climb->workers = slot->busy;
		climb->warm = false;
		climb->window = *now;
		climb->samples = climb->sleeping = climb->contended = 0;
		return;
	}

	climb_sample(slot->crew, now->start);
	if (!climb->warm && done >= (uint64) climb->workers)
	{
		climb->warm = true;
		climb->window = *now;
		return;
	}
	if (now->done == 0)
		climb_blind(climb, elapsed_ms);
	if (!climb->warm || elapsed_ms < WINDOW_MS ||
		done < (uint64) 2 * climb->workers)
		return;

	rate = stretch_rate(&climb->window, now);
	if ((climb->from_workers && !climb_judge(climb, rate)) ||
		!climb_step(climb, rate))
		climb_rest(climb, now->start);
	climb->workers = 0;
}

/* Averages over a few seconds, or a few tasks if that is longer. */
static void
climb_track_rate(Climb *climb, const Stretch *now)
{
	double rate;

	if (climb->recent.start == 0)
		climb->recent = *now;
	if (now->done == climb->recent.done ||
		now->start - climb->recent.start < (int64) SLOW_TICK_MS * 1000)
		return;

	rate = stretch_rate(&climb->recent, now);
	climb->rate = climb->rate == 0 ? rate : 0.75 * climb->rate + 0.25 * rate;
	climb->recent = *now;
}

/* Looks at a job that has a crew, and returns when to look again. */
TimestampTz
climb_tick(JobSlot *slot, TimestampTz now)
{
	Crew *crew = slot->crew;
	Climb *climb = &crew->climb;
	Stretch stretch = {.start = now};
	bool hurry = false;

	if (climb->ceiling_until <= now)
		climb->ceiling = INT_MAX;

	SpinLockAcquire(&crew->mutex);
	stretch.done = crew->done;
	stretch.work = crew->work;
	SpinLockRelease(&crew->mutex);

	climb->watched = slot->busy > 0 || stretch.done != climb->seen;
	climb->seen = stretch.done;
	if (!climb->watched)
	{
		climb->workers = 0;
		climb->recent.start = 0;
		return NEVER;
	}

	climb_track_rate(climb, &stretch);
	if (slot->limit == 0 && !slot->eager && now >= climb->rest_until)
	{
		climb_measure(slot, &stretch);
		hurry = crew_backlog(slot) > 0 &&
				now - climb->window.start < (int64) MORE_TASKS_MS * 1000;
	}
	return TimestampTzPlusMilliseconds(now, hurry ? TICK_MS : SLOW_TICK_MS);
}
