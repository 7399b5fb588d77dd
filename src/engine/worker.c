/*
 * worker.c
 *		The process that runs the tasks of one job.
 *
 * It is connected as the job's owner and serves no other job, so nothing that
 * it holds can leak.  Between tasks it does the job's chores: it makes delayed
 * tasks ready, and ends the job when nothing is left.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "compat.h"
#include "engine/attempt.h"
#include "engine/casualty.h"
#include "engine/crew.h"
#include "engine/dispatch.h"
#include "engine/governor.h"
#include "engine/guard.h"
#include "engine/holder.h"
#include "engine/identity.h"
#include "engine/lifecycle.h"
#include "engine/load.h"
#include "engine/notice.h"
#include "engine/outcome.h"
#include "engine/process.h"
#include "engine/stop.h"
#include "engine/tidy.h"
#include "engine/transaction.h"
#include "engine/wal.h"
#include "engine/worker.h"
#include "errcodes.h"

/* How long a worker with nothing to do stays, unless its process is needed. */
constexpr int LINGER_MS = 1000;
constexpr int LINGER_OPEN_MS = 60000;

constexpr int NAP_MS = 1;
constexpr int BRIEF_SLEEPS_BEFORE_NAP = 8;

constexpr int MAX_MISFIRES = 3;
constexpr int MISFIRE_DELAY_MS = 100;

static Worker *me;
static bool logged_in;
static int64 brief_sleeps; /* in a row */

/* We died outside any task.  The next worker might too, so it must not hurry. */
static void
worker_misfire(JobSlot *slot, const Note *error)
{
	int delay = MISFIRE_DELAY_MS << Min(slot->misfires, 7);

	slot->note = *error;
	slot->retry_at = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), delay);
	if (++slot->misfires >= MAX_MISFIRES && !logged_in &&
		!outcome_may_pass(error->code) && slot->errand == ERRAND_NONE)
		slot->errand = ERRAND_FAIL;
}

/* By now the last transaction is over, so another worker may take our task. */
static void
worker_exit(int code, Datum arg)
{
	const Note *error = notice_last_error();
	JobSlot *slot;
	Note cause;

	if (!me)
		return;
	slot = me->slot;
	if (stop_reason() == STOP_TIMEOUT)
		note_set(&cause, ERRCODE_QUERY_CANCELED, OUTCOME_TIMED_OUT);
	else
	{
		cause.code = ERRCODE_FANOUT_INTERRUPTED;
		snprintf(cause.message, NOTE_SIZE, "the task was interrupted: %s",
				 error->code ? error->message : "its worker exited");
	}

	/* From here on the slot is not ours to mark. */
	casualty_mark(me, 0);
	stop_detach();

	LWLockReleaseAll();
	shared_lock();
	if (me->running && stop_reason() != STOP_CANCEL)
		casualty_add(me, &cause, 0);
	else if (code != 0 && !me->running && !(me->tidying && me->stop) &&
			 error->code != ERRCODE_ADMIN_SHUTDOWN)
		worker_misfire(slot, error);
	if (code != 0)
		slot_rescan(slot);
	slot->unsettled |= me->state != WORKER_IDLE && !slot->open;
	slot->untidy |= me->tidying;
	governor_leave(me);
	crew_leave(me);
	shared_unlock();
	me = nullptr;
}

/* Returns false if the launcher has given up on this process. */
static bool
worker_attach(int index)
{
	uint32 generation;

	memcpy(&generation, MyBgworkerEntry->bgw_extra, sizeof(generation));

	shared_lock();
	if (shared->workers[index].generation == generation)
	{
		me = &shared->workers[index];
		me->proc = MyProc;
	}
	shared_unlock();

	if (!me)
		return false;
	on_shmem_exit(worker_exit, 0);
	stop_attach(me);
	return true;
}

/* Makes delayed tasks ready, if it is time and no other worker is at it. */
static void
worker_mind_timer(const Job *job)
{
	JobSlot *slot = me->slot;
	TimestampTz now;

	if (slot->timer == NEVER || slot->timer > (now = GetCurrentTimestamp()))
		return;

	shared_lock();
	me->releasing = slot->timer <= now;
	if (me->releasing)
	{
		for (; slot->deferred.count > 0; slot->deferred.count--)
			spans_add(&slot->unread,
					  slot->deferred.spans[slot->deferred.count - 1]);
		slot->timer = NEVER;
		slot->rewound = ++shared->clock;
	}
	shared_unlock();

	if (me->releasing)
		outcome_release_due(job);
	me->releasing = false;
}

static bool
worker_should_leave(const Load *load)
{
	JobSlot *slot = me->slot;
	bool leave;

	/* Slots do not go while they have children, so no lock is needed. */
	if (slot_is_doomed(slot) || me->stop != STOP_NONE)
		return !load_is_stale(load, slot);
	if (me->state != WORKER_BUSY)
		return me->dismissed;
	if (slot->surplus == 0)
		return false;

	shared_lock();
	leave = slot->surplus > 0;
	if (leave)
	{
		slot->surplus--;
		slot->unsettled = !slot->open;
		me->dismissed = true;
		crew_set_state(me, WORKER_IDLE);
	}
	shared_unlock();
	return leave;
}

/* Needs the lock. */
static bool
worker_may_sit(void)
{
	JobSlot *slot = me->slot;

	return slot->busy + slot->waiting < crew_limit(slot) && crew_has_seat(slot);
}

/* The governor is asked only if there is a task, and a seat to run it in. */
static bool
worker_is_admitted(const Load *load)
{
	Ticket next;
	bool seated = me->state == WORKER_BUSY;

	if (!seated)
	{
		shared_lock();
		seated = worker_may_sit();
		shared_unlock();
	}
	return seated && crew_peek_ticket(me, &next) &&
		   governor_admit(me, load, &next);
}

/* The next task, with a seat to run it in; or else no seat. */
static bool
worker_next_task(const Load *load, Ticket *ticket)
{
	JobSlot *slot = me->slot;
	bool admitted;
	bool found;

	dispatch_refill(me, load->job);
	admitted = !load->governed || worker_is_admitted(load);
	if (admitted && me->state == WORKER_BUSY && dispatch_next(me, ticket))
		return true;

	shared_lock();
	if (me->state == WORKER_BUSY)
	{
		crew_set_state(me, WORKER_IDLE);
		slot->unsettled |= !slot->open;
		slot->surplus = Max(0, slot->surplus - 1);
	}
	found = admitted && worker_may_sit() && dispatch_next(me, ticket);
	if (found)
	{
		crew_set_state(me, WORKER_BUSY);
		if (!slot->crew->climb.watched || load->governed)
			shared_wake_launcher();
		slot->crew->climb.watched = true;
	}
	else
		crew_return_ticket(me);
	shared_unlock();

	if (load->governed && admitted && !found)
		governor_charge(me, (Usage){});
	return found;
}

static void
worker_settle(const Job *job)
{
	transaction_begin();
	lifecycle_settle(job->id);
	transaction_commit();
}

/* Sleeps until there is work.  Returns false if none came. */
static bool
worker_sleep(void)
{
	JobSlot *slot = me->slot;
	bool expecting = slot->open || (slot->governor.held && !slot->parent &&
									slot->nworkers == 1);
	TimestampTz until =
		TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
									expecting ? LINGER_OPEN_MS : LINGER_MS);
	bool flushed = false;
	bool woken;

	wal_rest();
	pgstat_report_activity(STATE_IDLE, nullptr);
	while (me->asleep && !me->dismissed && GetCurrentTimestamp() < until)
	{
		/* Statistics that are not due yet go out after a quiet moment. */
		long pending_ms = pgstat_report_stat(flushed);

		flushed = pending_ms > 0;
		process_sleep_until(
			flushed
				? Min(until, TimestampTzPlusMilliseconds(GetCurrentTimestamp(),
														 LINGER_MS))
				: until);
		process_handle_signals();
	}

	shared_lock();
	woken = !me->asleep;
	me->asleep = false;
	me->dismissed |= !woken;
	shared_unlock();
	return woken;
}

/*
 * Being woken for each of a stream of small transactions would cost them and us
 * more than the tasks do.  So while they keep coming we nap, and count as awake.
 */
static void
worker_nap(void)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 NAP_MS, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	/* A lone client that waits for each result gains nothing from this. */
	if (me->slot->queued < 2)
		brief_sleeps = 0;
}

/* There was no task to be had.  Returns false when it is time to leave. */
static bool
worker_idle(const Load *load)
{
	JobSlot *slot = me->slot;
	TimestampTz now = GetCurrentTimestamp();
	bool held;
	bool more;
	bool settle;
	bool nap;

	shared_lock();
	slot->misfires = 0;
	held = load->governed && governor_holds(slot, now);
	more = load_is_stale(load, slot) || slot->timer <= now ||
		   (!held && crew_backlog(slot) > 0 && worker_may_sit());
	settle = !more && !slot->crew->reader && crew_has_chores(slot, now);
	if (settle)
		slot->unsettled = false;
	nap =
		!more && !held && slot->open && brief_sleeps >= BRIEF_SLEEPS_BEFORE_NAP;
	me->asleep = !more && !settle && !nap;
	if (!more && slot->open)
		shared_wake_waiters(slot);

	/* It ends the hold, or offers our turn to a relative. */
	if (load->governed && me->asleep && (held || worker_may_sit()))
		shared_wake_launcher();
	shared_unlock();

	if (settle)
		worker_settle(load->job);
	else if (nap)
		worker_nap();
	else if (!more)
	{
		if (!worker_sleep())
			return false;
		brief_sleeps =
			TimestampDifferenceExceeds(now, GetCurrentTimestamp(), NAP_MS)
				? 0
				: brief_sleeps + 1;
	}
	return true;
}

/* One turn of the main loop.  Returns false when it is time to leave. */
static bool
worker_turn(Load *load)
{
	JobSlot *slot = me->slot;
	Usage usage = {};
	Ticket ticket;
	bool done;

	process_handle_signals();
	if (load_is_stale(load, slot) && !load_job(load, me))
		return false;
	if (worker_should_leave(load))
		return false;

	worker_mind_timer(load->job);
	if (!worker_next_task(load, &ticket))
		return worker_idle(load);

	/* A commit may have changed the job and added this task in one go. */
	done = !load_is_stale(load, slot) && attempt_run(me, load, &ticket, &usage);
	if (load->governed)
		governor_charge(me, usage);
	dispatch_release(me, done ? nullptr : &ticket);
	pgstat_report_stat(false);
	wal_prepare_ahead();
	return !holder_is_appointed();
}

void
fanout_worker_main(Datum arg)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "pg_fanout task",
							  ALLOCSET_DEFAULT_SIZES);
	Load load = {};
	bool active;

	notice_redirect();
	if (!worker_attach(DatumGetInt32(arg)))
		return;
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	BackgroundWorkerUnblockSignals();
	transaction_timeout_lift();

	identity_connect(me->slot->key.database, me->slot->owner, me->can_login);
	MemoryContextSwitchTo(context);
	active = load_job(&load, me);
	if (active)
		identity_assume(load.job);
	logged_in = true;
	guard_install();

	shared_lock();
	crew_set_state(me, WORKER_IDLE);
	shared_unlock();

	while (active)
	{
		MemoryContextSwitchTo(context);
		MemoryContextReset(context);
		active = worker_turn(&load);
	}

	if (holder_is_appointed())
	{
		worker_exit(0, 0);
		holder_main(load.job);
	}
	else
		tidy_if_last(me);
}
