/*
 * governor.c
 *		Holding tasks back for the rates, max_lag and pause_when.
 *
 * A worker asks here before it takes a ticket.  If the job or an ancestor holds
 * the task, the worker gives up its seat and sleeps.  Nothing stores when a hold
 * ends: the launcher works that out from the same state, and then finds one
 * worker, and another each time that one has found a task.
 *
 * A rate is a debt, which tasks run up and time pays off.  A task pays as it
 * starts, for as many rows as the job's last one had, and the difference when it
 * ends.  So the time that it takes counts, and a crew does not rush in together.
 *
 * max_lag and pause_when are checks.  A worker that has a task to start repeats
 * them when they are due, and an answer that lets tasks go soon runs out.
 */
#include "postgres.h"

#include <math.h>

#include "miscadmin.h"

#include "engine/ask.h"
#include "engine/attempt.h"
#include "engine/crew.h"
#include "engine/governor.h"
#include "engine/stop.h"
#include "engine/transaction.h"
#include "errcodes.h"

/*
 * Tasks start until the debt is this many microseconds' worth.  A worker is woken
 * when half is left, so a high rate does not cost a wakeup for each task.
 */
constexpr int BURST = 50000;
constexpr int WAKING_DEBT = BURST / 2;
constexpr double LONGEST_HOLD = 36500.0 * USECS_PER_DAY;

/* A check takes a tenth of the time, with pauses within these bounds. */
constexpr int CHECK_REST = 9;
constexpr int MIN_CHECK_REST = 100000;
constexpr int64 MAX_CHECK_REST = 5 * USECS_PER_SEC;

/* The least time between checks, if each takes a new process. */
constexpr int64 COLD_CHECK_REST = USECS_PER_SEC;

/* So long, an idle job's slot is kept for its debt and the standbys it saw. */
constexpr int64 MEMORY = USECS_PER_DAY;

/* What keeps a job's next task from starting. */
typedef struct Hold
{
	bool held;
	TimestampTz until; /* when a worker should ask again; it may have passed */

	/* NULL if it only takes a new check to find out */
	const JobSlot *holder;
	const char *setting;
	const Note *reason;
} Hold;

/* What this worker has paid for the task that it is about to run. */
static Usage prepaid;

static double
rate_debt(const Rate *rate, TimestampTz now)
{
	double seconds = (double) Max(0, now - rate->at) / USECS_PER_SEC;

	return Max(0, rate->debt - rate->limit * seconds);
}

static void
rate_charge(Rate *rate, int64 amount, TimestampTz now)
{
	rate->debt =
		rate->limit > 0 ? Max(0, rate_debt(rate, now) + (double) amount) : 0;
	rate->at = now;
}

/* What is owed is paid off at the new rate. */
static void
rate_set(Rate *rate, double limit, TimestampTz now)
{
	rate->debt = limit > 0 ? rate_debt(rate, now) : 0;
	rate->at = now;
	rate->limit = limit;
}

/* In how many microseconds the debt will be paid. */
static int64
rate_delay(const Rate *rate, TimestampTz now)
{
	double debt = rate_debt(rate, now);

	return debt > 0
			   ? (int64) Min(debt / rate->limit * USECS_PER_SEC, LONGEST_HOLD)
			   : 0;
}

static void
family_charge(JobSlot *slot, Usage usage, TimestampTz now)
{
	for (; slot; slot = slot->parent)
	{
		rate_charge(&slot->governor.tasks, usage.tasks, now);
		rate_charge(&slot->governor.rows, usage.rows, now);
	}
}

static bool
check_is_due(const Check *check, TimestampTz now)
{
	return check->on && !check->asker && check->answered + check->rest <= now;
}

/* Tasks go on while the next answer is on its way, but not for long. */
static bool
check_lets_go(const Check *check, TimestampTz now)
{
	return !check->on ||
		   (!check->holds && now < check->answered + 2 * check->rest);
}

static void
check_answer(Check *check, bool holds, const Note *reason, TimestampTz asked)
{
	TimestampTz now = GetCurrentTimestamp();

	/* The launcher finds workers for those who were waiting. */
	if (!holds && !check_lets_go(check, now))
		shared_wake_launcher();

	*check = (Check){.on = check->on,
					 .holds = holds,
					 .answered = now,
					 .rest = Max(MIN_CHECK_REST, Min((now - asked) * CHECK_REST,
													 MAX_CHECK_REST)),
					 .reason = *reason};
}

/* Its setting may have changed, so no answer counts, nor one that is to come. */
static void
check_forget(Check *check)
{
	if (check->asker)
		crew_stop_worker(check->asker);
	*check = (Check){.on = check->on};
}

static void
hold_add(Hold *hold, Hold other)
{
	TimestampTz until = Max(hold->until, other.until);

	if (other.holder && (!hold->holder || other.until > hold->until))
		*hold = other;
	hold->held = true;
	hold->until = until;
}

static void
hold_add_rate(Hold *hold, const JobSlot *holder, const char *setting,
			  int64 delay, TimestampTz now)
{
	if (delay > 0)
		hold_add(hold, (Hold){true, now + delay, holder, setting, nullptr});
}

static void
hold_add_check(Hold *hold, const JobSlot *holder, const char *setting,
			   const Check *check, bool cold, TimestampTz now)
{
	int64 rest =
		cold && check->holds ? Max(check->rest, COLD_CHECK_REST) : check->rest;

	if (!check_lets_go(check, now))
		hold_add(hold,
				 (Hold){true, check->asker ? NEVER : check->answered + rest,
						check->holds || check->asker ? holder : nullptr,
						setting, &check->reason});
}

/* A debt of "slack" microseconds holds nothing. */
static Hold
hold_find(const JobSlot *slot, int64 slack, TimestampTz now)
{
	Hold hold = {};

	for (const JobSlot *job = slot; job; job = job->parent)
	{
		const Governor *governor = &job->governor;

		if (!governor->on)
			continue;
		hold_add_check(&hold, job, "pause_when", &governor->pause, !slot->crew,
					   now);
		hold_add_check(&hold, job, "max_lag", &governor->lag, !slot->crew, now);
		hold_add_rate(&hold, job, "max_task_rate",
					  rate_delay(&governor->tasks, now) - slack, now);
		hold_add_rate(&hold, job, "max_row_rate",
					  rate_delay(&governor->rows, now) - slack, now);
	}
	return hold;
}

/* Ends our turn as the asker.  An error has a code. */
static void
check_conclude(Worker *me, Check *check, bool holds, Note error)
{
	if (check->asker != me)
		return;
	if (stop_reason() == STOP_TIMEOUT)
		note_set(&error, ERRCODE_QUERY_CANCELED, "the query timed out");

	if (stop_reason() == STOP_CANCEL)
		check->asker = nullptr;
	else
		check_answer(check, holds || error.code, &error, check->asked);
}

/* Needs the lock.  Sets the note if a standby is missing. */
static bool
lag_judge(Governor *governor, const LagSurvey *survey, Note *note)
{
	bool holds = lag_is_excessive(&governor->standbys, survey);

	if (governor->standbys.missing)
		note_set(note, ERRCODE_CONNECTION_FAILURE,
				 "a standby has disconnected");
	return holds;
}

static void
check_ask(Worker *me, Governor *governor, Check *check, const Job *job)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = nullptr;
	volatile bool holds = true;
	LagSurvey *survey =
		check == &governor->lag ? palloc(sizeof(LagSurvey)) : nullptr;
	Note note = {};

	PG_TRY();
	{
		holds = ask_run(job, survey);
	}
	PG_CATCH();
	{
		error = attempt_recover(context);
	}
	PG_END_TRY();

	if (error)
		note_set(&note, Max(error->sqlerrcode, 1), error->message);
	shared_lock();
	if (survey && !error && check->asker == me)
		holds = lag_judge(governor, survey, &note);
	check_conclude(me, check, holds, note);
	shared_unlock();
}

/* For a check that takes a query: runs it, if it is time and no other worker is at it. */
static void
check_refresh(Worker *me, const Load *load, Governor *governor, Check *check,
			  const Job *job)
{
	TimestampTz now = GetCurrentTimestamp();
	bool mine;

	shared_lock();
	mine = check_is_due(check, now) && !load_is_stale(load, me->slot);
	if (mine)
	{
		check->asker = me;
		check->asked = now;
	}
	shared_unlock();

	if (mine)
		check_ask(me, governor, check, job);
}

/* For this server's standbys */
static void
lag_refresh(Governor *governor)
{
	Note note = {};
	LagSurvey survey;

	/* An unlocked peek */
	if (!check_is_due(&governor->lag, GetCurrentTimestamp()))
		return;
	survey = lag_survey();

	shared_lock();
	if (check_is_due(&governor->lag, survey.at))
	{
		bool holds = lag_judge(governor, &survey, &note);

		check_answer(&governor->lag, holds, &note, survey.at);
	}
	shared_unlock();
}

/* Slots do not go while they have children, and a load has linked them all. */
static void
family_refresh(Worker *me, const Load *load)
{
	JobSlot *slot = me->slot;

	for (int i = load->depth; i >= 0; i--, slot = slot->parent)
	{
		const Job *job = list_nth(load->lineage, i);

		if (job->pause_when)
			check_refresh(me, load, &slot->governor, &slot->governor.pause,
						  job);
		if (job->max_lag_set_at && job->server)
			check_refresh(me, load, &slot->governor, &slot->governor.lag, job);
		else if (job->max_lag_set_at)
			lag_refresh(&slot->governor);
	}
}

/*
 * Some tickets start nothing: their task's children have ended, or it has only a
 * callback left, or it was skipped.  Holding those would hold up the job's end.
 */
static bool
ticket_starts_work(const Job *job, const Ticket *ticket)
{
	Task task;
	bool starts;

	transaction_begin();
	starts = task_find(job, ticket->id, &task) && task.state == TASK_READY &&
			 !task.phase;
	transaction_commit();
	return starts;
}

/*
 * May the worker take a ticket?  "next" is the one that it would get.  If so,
 * governor_charge must follow, whatever becomes of the task.
 */
bool
governor_admit(Worker *me, const Load *load, const Ticket *next)
{
	JobSlot *slot = me->slot;
	TimestampTz now;
	bool admitted;

	family_refresh(me, load);

	shared_lock();
	now = GetCurrentTimestamp();
	admitted = !hold_find(slot, BURST, now).held;
	if (admitted)
	{
		prepaid = (Usage){1, slot->governor.last_rows};
		family_charge(slot, prepaid, now);
		slot->governor.held = false;
	}
	shared_unlock();

	if (admitted)
		return true;
	admitted = !ticket_starts_work(load->job, next);

	shared_lock();
	slot->governor.held = !admitted;
	shared_unlock();
	return admitted && crew_reserve_ticket(me, next->id);
}

void
governor_charge(Worker *me, Usage usage)
{
	shared_lock();
	family_charge(me->slot,
				  (Usage){usage.tasks - prepaid.tasks,
						  usage.rows - prepaid.rows},
				  GetCurrentTimestamp());
	if (usage.tasks > 0)
		me->slot->governor.last_rows = usage.rows;
	shared_unlock();
	prepaid = (Usage){};
}

bool
governor_is_set(const Job *job)
{
	return job->max_task_rate > 0 || job->max_row_rate > 0 ||
		   job->max_lag_set_at || job->pause_when;
}

static void
governor_forget(Governor *governor)
{
	governor->held = false;
	check_forget(&governor->pause);
	check_forget(&governor->lag);
}

/* For a stale slot that has just been read.  The job is NULL if it is gone. */
void
governor_publish(JobSlot *slot, const Job *job)
{
	static const Job ended = {};
	Governor *governor = &slot->governor;
	TimestampTz now = GetCurrentTimestamp();

	if (!job || !job_is_unfinished(job))
		job = &ended;

	governor_forget(governor);
	governor->on = governor_is_set(job);
	rate_set(&governor->tasks, job->max_task_rate, now);
	rate_set(&governor->rows, job->max_row_rate, now);
	governor->pause.on = job->pause_when != nullptr;
	governor->lag.on = job->max_lag_set_at != 0;
	if (governor->standbys.set_at != job->max_lag_set_at)
		governor->standbys = (Lag){.max_time = job->max_lag,
								   .max_size = job->max_lag_size,
								   .set_at = job->max_lag_set_at};
}

/* Stops the check that a worker is running, if any. */
void
governor_interrupt(Worker *worker)
{
	for (JobSlot *slot = worker->slot; slot; slot = slot->parent)
		if (slot->governor.pause.asker == worker ||
			slot->governor.lag.asker == worker)
			crew_stop_worker(worker);
}

/* The process is exiting, perhaps in the middle of a check. */
void
governor_leave(Worker *me)
{
	static const Note error = {ERRCODE_FANOUT_INTERRUPTED,
							   "the query was interrupted"};

	for (JobSlot *slot = me->slot; slot; slot = slot->parent)
	{
		check_conclude(me, &slot->governor.pause, true, error);
		check_conclude(me, &slot->governor.lag, true, error);
	}
}

/* The furthest job whose settings reach this one, or NULL. */
JobSlot *
governor_head(JobSlot *slot)
{
	JobSlot *head = nullptr;

	for (; slot; slot = slot->parent)
		if (slot->governor.on)
			head = slot;
	return head;
}

/*
 * Until when the backlog needs no further worker.  It always needs one if nobody
 * will see whether the next ticket starts work, or what a commit has changed.
 */
static TimestampTz
slot_held_until(const JobSlot *slot, TimestampTz now)
{
	if (!slot->governor.held && slot->busy == 0 && slot->loaded > 0)
		return 0;
	for (const JobSlot *job = slot->parent; job; job = job->parent)
		if (slot_is_stale(job))
			return 0;
	return hold_find(slot, WAKING_DEBT, now).until;
}

bool
governor_holds(const JobSlot *slot, TimestampTz now)
{
	return slot_held_until(slot, now) > now;
}

/* In the launcher.  Returns when the job may want another worker. */
TimestampTz
governor_tend(JobSlot *slot, TimestampTz now)
{
	if (!governor_head(slot))
		return NEVER;
	if (slot_is_stale(slot))
		governor_forget(&slot->governor);
	if (crew_backlog(slot) > 0)
		return slot_held_until(slot, now);
	slot->governor.held = false;
	return NEVER;
}

/* For a job that has nothing to do just now. */
bool
governor_needs_slot(const JobSlot *slot, TimestampTz now)
{
	const Governor *governor = &slot->governor;

	return governor->on && now - slot->served_at < MEMORY &&
		   (rate_debt(&governor->tasks, now) > 0 ||
			rate_debt(&governor->rows, now) > 0 ||
			governor->standbys.seen.count > 0);
}

/* Tasks a second that the job can keep up, given a measured rate or 0. */
double
governor_limit_rate(const JobSlot *slot, double rate)
{
	const Governor *governor = &slot->governor;
	double limit = INFINITY;

	if (governor->tasks.limit > 0)
		limit = governor->tasks.limit;
	if (governor->rows.limit > 0 && governor->last_rows > 0)
		limit = Min(limit, governor->rows.limit / (double) governor->last_rows);

	/* Tasks that are far apart give nothing to measure. */
	return rate == 0 && governor->held && isfinite(limit) ? limit
														  : Min(rate, limit);
}

static bool
family_has_backlog(const JobSlot *slot)
{
	dlist_iter iter;

	if (slot->nchildren == 0)
		return crew_backlog(slot) > 0;
	dlist_foreach (iter, &shared->slots)
	{
		if (slot_descends(slot_of(iter), slot) &&
			crew_backlog(slot_of(iter)) > 0)
			return true;
	}
	return false;
}

/* The setting that holds tasks of the job or its descendants, or NULL. */
const char *
governor_waiting_for(const JobSlot *slot, bool with_error)
{
	Hold hold = hold_find(slot, slot->governor.held ? 0 : WAKING_DEBT,
						  GetCurrentTimestamp());
	const char *text = hold.setting;

	if (!hold.holder || !family_has_backlog(slot))
		return nullptr;
	if (hold.holder != slot)
		text = psprintf("%s of job " INT64_FORMAT, text, hold.holder->key.id);

	/* An error can quote what only its own role may read. */
	if (with_error && hold.reason && hold.reason->code &&
		hold.holder->owner == slot->owner)
		text = psprintf("%s: %s", text, note_failure(hold.reason).message);
	return text;
}
