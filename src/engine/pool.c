/*
 * pool.c
 *		Dividing the pool of workers among jobs.
 *
 * Workers are dealt out one by one.  A job and its descendants count as one
 * family.  Every family gets one before any gets two, and from there on a step
 * of priority doubles a family's part.  Where there are more jobs than workers,
 * jobs of equal priority take turns.
 *
 * Everything here needs shared->lock.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "engine/crew.h"
#include "engine/engine.h"
#include "engine/governor.h"
#include "engine/pool.h"

/*
 * A task that calls fanout.wait keeps its process.  If such tasks had all the
 * processes, nothing could run what they wait for.  So jobs that may wait get
 * half of them, and then one for each further level of nesting.  While nothing
 * does wait, they get all but a few.
 */
constexpr int SPARE_PROCESSES = 2;
constexpr int CALM_MS = 200;

/* How long a job keeps its workers while others wait for their first. */
constexpr int SLICE_MS = 1000;

/* The processes of jobs that may wait. */
typedef struct Stack
{
	int processes;
	int levels; /* one more than the greatest depth among them */
} Stack;

typedef struct Deal
{
	TimestampTz now;
	int capacity; /* processes that we may have */
	int waiting;  /* those among them whose task waits */
	int size;	  /* workers that may run tasks */
	int left;
	Shortage shortage; /* what keeps the size from being larger */
	Stack stack;
} Deal;

/* max_worker_processes, less the processes that are not our workers. */
int
pool_capacity(void)
{
	int capacity = max_worker_processes;

	for (int i = 0; i < MaxBackends; i++)
	{
		PGPROC *proc = GetPGProcByNumber(i);

		if (proc->procgloballist == &ProcGlobal->bgworkerFreeProcs &&
			proc->procLatch.owner_pid != 0)
			capacity--;
	}
	for (int i = 0; i < max_worker_processes; i++)
		if (shared->workers[i].proc)
			capacity++;
	return capacity;
}

static int
count_workers(const JobSlot *slot, WorkerState state)
{
	dlist_iter iter;
	int count = 0;

	if (!slot->crew)
		return 0;
	dlist_foreach (iter, &slot->crew->workers)
	{
		count += worker_of(iter)->state == state;
	}
	return count;
}

/* Has the job changed while its workers were at their tasks? */
static bool
slot_needs_reading(const JobSlot *slot)
{
	return slot->crew && slot->loaded > 0 && slot_is_stale(slot);
}

/* Workers that are at a task, apart from those that wait. */
static int
slot_holding(const JobSlot *slot)
{
	return slot->busy + count_workers(slot, WORKER_RESUMING);
}

/* Workers that the job could keep at work, apart from those that wait. */
static int
slot_demand(const JobSlot *slot, TimestampTz now)
{
	int waiting = count_workers(slot, WORKER_WAITING);
	int holding = slot_holding(slot);
	int demand;

	if (slot_is_doomed(slot) || slot->retry_at > now)
		return holding;
	if (slot->untidy && !slot->crew)
		return 1;
	if (!slot->active && !slot_is_stale(slot))
		return holding;

	demand = holding + (slot->timer <= now);
	if (!governor_holds(slot, now))
		demand += crew_backlog(slot);
	demand = Min(demand, crew_limit(slot) - waiting);
	if (slot_needs_reading(slot))
		return Max(demand, holding + 1);
	return demand > 0 ? demand : crew_has_chores(slot, now);
}

static JobSlot *
slot_root(JobSlot *slot)
{
	while (slot->parent)
		slot = slot->parent;
	return slot;
}

static void
stack_add(Stack *stack, const JobSlot *slot, int processes)
{
	if (!slot->may_wait || processes == 0)
		return;
	stack->processes += processes;
	stack->levels = Max(stack->levels, slot->depth + 1);
}

static bool
stack_has_room(const Stack *stack, const Deal *deal, const JobSlot *slot)
{
	if (!slot->may_wait || slot->depth >= stack->levels ||
		stack->processes < deal->capacity / 2)
		return true;
	return deal->waiting == 0 &&
		   stack->processes < deal->capacity - SPARE_PROCESSES &&
		   TimestampDifferenceExceeds(slot->created_at, deal->now, CALM_MS);
}

/* What keeps the job from one more worker, whatever is left of the pool. */
static Shortage
deal_obstacle(const Deal *deal, const JobSlot *slot)
{
	/* The limits may have changed, and it takes a worker to read them. */
	if (slot_needs_reading(slot) && slot->share <= slot->busy)
		return SHORTAGE_NONE;

	for (const JobSlot *job = slot; job; job = job->parent)
		if (job->limit > 0 && job->family_share >= job->limit)
			return SHORTAGE_FAMILY;
	return stack_has_room(&deal->stack, deal, slot) ? SHORTAGE_NONE
													: SHORTAGE_PROCESSES;
}

/* Since when a job has had a claim to the next turn. */
static TimestampTz
slot_claim(const JobSlot *slot, TimestampTz now)
{
	if (!slot->crew)
		return slot->served_at;
	if (TimestampDifferenceExceeds(slot->served_at, now, SLICE_MS))
		return now;
	return DT_NOBEGIN;
}

static bool
deal_prefers(const Deal *deal, JobSlot *a, JobSlot *b)
{
	JobSlot *root_a = slot_root(a);
	JobSlot *root_b = slot_root(b);
	double part_a = ldexp(root_a->family_share, -root_a->priority);
	double part_b = ldexp(root_b->family_share, -root_b->priority);

	if (part_a != part_b)
		return part_a < part_b;
	if (root_a->priority != root_b->priority)
		return root_a->priority > root_b->priority;
	if (a->share != b->share)
		return a->share < b->share;
	return slot_claim(a, deal->now) < slot_claim(b, deal->now);
}

/* Does it need a worker whether or not a task may start? */
static bool
slot_needs_tending(const JobSlot *slot, TimestampTz now)
{
	return slot_needs_reading(slot) || crew_has_chores(slot, now);
}

/*
 * The next task to start may use up what the governor allows.  So the jobs under
 * one governor gain one worker at a time, and "served" has just been dealt it.
 */
static void
deal_ration(const Deal *deal, List *slots, JobSlot *served)
{
	JobSlot *head = governor_head(served);
	ListCell *cell;

	if (!head || served->share <= slot_holding(served))
		return;
	served->demand = served->share;
	if (slot_needs_tending(served, deal->now))
		return;

	foreach (cell, slots)
	{
		JobSlot *slot = lfirst(cell);
		int ration = slot_holding(slot) + slot_needs_tending(slot, deal->now);

		if (slot != served && slot_descends(slot, head))
			slot->demand = Min(slot->demand, ration);
	}
}

/* Returns false if no job can use another worker. */
static bool
deal_one(Deal *deal, List *slots)
{
	JobSlot *best = nullptr;
	ListCell *cell;

	foreach (cell, slots)
	{
		JobSlot *slot = lfirst(cell);

		if (slot->share < slot->demand &&
			deal_obstacle(deal, slot) == SHORTAGE_NONE &&
			(!best || deal_prefers(deal, slot, best)))
			best = slot;
	}
	if (!best)
		return false;

	best->share++;
	for (JobSlot *job = best; job; job = job->parent)
		job->family_share++;
	stack_add(&deal->stack, best, 1);
	deal->left--;
	deal_ration(deal, slots, best);
	return true;
}

/* Returns the jobs that have or want workers. */
static List *
deal_begin(Deal *deal, int reserved, TimestampTz now)
{
	List *slots = NIL;
	int processes;
	dlist_iter iter;

	*deal = (Deal){.now = now, .capacity = pool_capacity() - reserved};
	dlist_foreach (iter, &shared->slots)
	{
		JobSlot *slot = slot_of(iter);
		int waiting = count_workers(slot, WORKER_WAITING);

		slot->demand = slot_demand(slot, now);
		slot->share = slot->family_share = 0;
		slot->shortage = SHORTAGE_NONE;
		deal->waiting += waiting;
		stack_add(&deal->stack, slot, waiting);
		if (slot->demand > 0 || slot->crew)
			slots = lappend(slots, slot);
	}

	processes = deal->capacity - deal->waiting;
	deal->size = deal->left = Min(processes, fanout_max_workers);
	deal->shortage =
		processes < fanout_max_workers ? SHORTAGE_PROCESSES : SHORTAGE_POOL;
	return slots;
}

/* Makes a job's crew follow its share.  Returns how many more it should get. */
static int
deal_apply(Deal *deal, JobSlot *slot, bool *short_of_workers)
{
	int holding = slot_holding(slot);

	if (slot->share < slot->demand)
	{
		slot->shortage = deal_obstacle(deal, slot);
		if (slot->shortage == SHORTAGE_NONE)
			slot->shortage = deal->shortage;
		*short_of_workers = true;
	}
	slot->surplus = Max(0, holding - slot->share);
	return crew_wake(slot, slot->share - holding);
}

/* Sends away workers with nothing to do, whose processes are needed. */
static void
dismiss_idlers(int count)
{
	for (int i = 0; i < max_worker_processes && count > 0; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state != WORKER_FREE && worker->dismissed)
			count--;
	}
	for (int i = 0; i < max_worker_processes && count > 0; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state == WORKER_IDLE && worker->asleep &&
			!worker->dismissed)
		{
			crew_dismiss(worker);
			count--;
		}
	}
}

/* The shares are what jobs should have; this goes by what they still hold. */
static bool
may_start(const Deal *deal, const JobSlot *slot)
{
	Stack stack = {};

	for (int i = 0; i < max_worker_processes; i++)
		if (shared->workers[i].state != WORKER_FREE &&
			!shared->workers[i].asleep)
			stack_add(&stack, shared->workers[i].slot, 1);
	return stack_has_room(&stack, deal, slot);
}

/*
 * Gives each job its share, leaving "reserved" processes for other use.
 * Returns the Workers whose processes the caller must start.
 */
List *
pool_share(int reserved, TimestampTz now, bool *short_of_workers)
{
	Deal deal;
	List *slots = deal_begin(&deal, reserved, now);
	List *joined = NIL;
	int room = deal.size;
	ListCell *cell;

	while (deal.left > 0 && deal_one(&deal, slots))
		;

	for (int i = 0; i < max_worker_processes; i++)
		room -= shared->workers[i].state != WORKER_FREE &&
				shared->workers[i].state != WORKER_WAITING;

	foreach (cell, slots)
	{
		JobSlot *slot = lfirst(cell);

		for (int n = deal_apply(&deal, slot, short_of_workers); n > 0; n--)
		{
			Worker *worker = room-- > 0 && may_start(&deal, slot)
								 ? crew_join(slot)
								 : nullptr;

			if (worker)
				joined = lappend(joined, worker);
			else
			{
				slot->shortage = deal.shortage;
				*short_of_workers = true;
			}
		}
	}
	dismiss_idlers(-room);
	return joined;
}
