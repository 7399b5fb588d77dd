/*
 * tidy.c
 *		Removing what a job has left outside our tables.
 *
 * Tables to load into, or done marks on another server, can go only when the
 * job's tasks have stopped, and only with its owner's rights.  So the last worker
 * to leave removes them, and the launcher starts one for that if need be.  The
 * job's row says that it is untidy until then, and so outlasts a crash.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "engine/attempt.h"
#include "engine/crew.h"
#include "engine/kind.h"
#include "engine/outcome.h"
#include "engine/stop.h"
#include "engine/tidy.h"
#include "engine/transaction.h"
#include "engine/wakeup.h"

/* So long, trouble that may pass is a reason to try again. */
constexpr int64 PATIENCE = USECS_PER_DAY;

/* In a transaction: the job needs no more tidying, or will get none. */
void
tidy_conclude(int64 id)
{
	Job *job = job_lock_untidy(id);

	if (!job)
		return;
	job->untidy = false;
	job_save(job);
	if (job->state == JOB_DROPPED)
		wakeup_job(job, WAKE_PURGE);
}

static void
tidy_run(int64 id, volatile TimestampTz *ended)
{
	Job *job;

	transaction_begin();
	transaction_make_durable();
	if (store_exists(DEBUG1) && (job = job_lock_untidy(id)) != nullptr)
	{
		*ended = job->finished_at;
		stop_enable(0);
		kind_of(job)->tidy(job);
		stop_disable();
		tidy_conclude(id);
	}
	transaction_commit();
}

static bool
tidy_claim(Worker *me)
{
	JobSlot *slot = me->slot;

	shared_lock();
	me->tidying = slot->untidy && slot->nworkers == 1;
	if (me->tidying)
	{
		slot->untidy = false;
		me->stop = STOP_NONE;
		crew_set_state(me, WORKER_IDLE);
	}
	shared_unlock();
	return me->tidying;
}

/* In a worker that is about to leave.  It dies if another should try again. */
void
tidy_if_last(Worker *me)
{
	MemoryContext context = CurrentMemoryContext;
	int64 id = me->slot->key.id;
	volatile TimestampTz ended = GetCurrentTimestamp();

	if (!tidy_claim(me))
		return;

	/* We hold the job's lock meanwhile. */
	SetConfigOption("lock_timeout", "1s", PGC_USERSET, PGC_S_OVERRIDE);
	PG_TRY();
	{
		tidy_run(id, &ended);
	}
	PG_CATCH();
	{
		ErrorData *error;

		if (outcome_may_pass(geterrcode()) &&
			GetCurrentTimestamp() < ended + PATIENCE)
			PG_RE_THROW();
		error = attempt_recover(context);
		ereport(LOG_SERVER_ONLY, errcode(error->sqlerrcode),
				errmsg("pg_fanout job " INT64_FORMAT " could not tidy up: %s",
					   id, error->message));
		transaction_begin();
		tidy_conclude(id);
		transaction_commit();
	}
	PG_END_TRY();
	me->tidying = false;
}

/*
 * For one who is about to lock the job.  A worker that has it locked may be waiting
 * for a silent server, and can try again later.
 */
void
tidy_interrupt(int64 id)
{
	JobKey key = shared_key(id);

	shared_lock();
	for (Worker *worker = shared->workers;
		 worker < shared->workers + max_worker_processes; worker++)
		if (worker->state != WORKER_FREE && worker->tidying &&
			job_key_equal(&worker->slot->key, &key))
			crew_stop_worker(worker);
	shared_unlock();
}
