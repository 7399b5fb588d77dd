/*
 * lag.c
 *		How far the standbys are behind.
 *
 * We read the WAL senders' shared memory, since pg_stat_replication hides its
 * figures from ordinary roles.  Its replay_lag changes only when a standby
 * replies, and so can stand still while replay does.  A job therefore notes now
 * and then how far the WAL has come; the oldest note that a standby has not
 * passed says how long it has been behind.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/hashfn.h"
#include "common/ip.h"
#include "replication/slot.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/proc.h"
#include "utils/backend_status.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "compat.h"
#include "engine/lag.h"
#include "engine/site.h"

static bool
standbys_contain(const Standbys *standbys, uint32 id)
{
	for (int i = 0; i < standbys->count; i++)
		if (standbys->ids[i] == id)
			return true;
	return false;
}

static void
standbys_add(Standbys *standbys, uint32 id)
{
	if (standbys->count < LAG_STANDBYS && !standbys_contain(standbys, id))
		standbys->ids[standbys->count++] = id;
}

/* The lasting replication slot that a process uses, or NULL. */
static char *
sender_slot(int pid)
{
	for (int i = 0; i < max_replication_slots; i++)
	{
		ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];
		NameData name;
		bool found;

		SpinLockAcquire(&slot->mutex);
		found =
			slot->active_pid == pid && slot->data.persistency == RS_PERSISTENT;
		name = slot->data.name;
		SpinLockRelease(&slot->mutex);

		if (found)
			return pstrdup(NameStr(name));
	}
	return nullptr;
}

/* The application name and host of a process's client, or NULL if it is gone. */
static char *
sender_client(int pid)
{
	char *client = nullptr;

	for (int i = 1; !client && i <= pgstat_fetch_stat_numbackends(); i++)
	{
		PgBackendStatus *status =
			&pgstat_get_local_beentry_by_index(i)->backendStatus;
		char host[NI_MAXHOST];

		if (status->st_procpid != pid)
			continue;
		pg_getnameinfo_all(&status->st_clientaddr.addr,
						   (int) status->st_clientaddr.salen, host,
						   sizeof(host), nullptr, 0, NI_NUMERICHOST);
		client = psprintf("%s %s", status->st_appname, host);
	}
	pgstat_clear_backend_activity_snapshot();
	return client;
}

/* Returns false if the sender has just exited. */
static bool
sender_identify(int index, int pid, uint32 *id)
{
	static struct Known
	{
		int pid;
		uint32 id;
	} *known;

	if (!known)
		known = MemoryContextAllocZero(TopMemoryContext,
									   max_wal_senders * sizeof(*known));
	if (known[index].pid != pid)
	{
		char *name = sender_slot(pid);

		if (!name)
			name = sender_client(pid);
		if (!name)
			return false;
		known[index] = (struct Known){pid, string_hash(name, strlen(name) + 1)};
	}
	*id = known[index].id;
	return true;
}

/*
 * A backup or pg_receivewal replays nothing, and a logical subscriber's sender
 * is connected to a database.
 */
static bool
sender_serves_standby(const WalSnd *sender)
{
	return sender->pid != 0 && !XLogRecPtrIsInvalid(sender->apply) &&
		   sender_is_physical(sender);
}

LagSurvey
lag_survey(void)
{
	LagSurvey survey = {.at = GetCurrentTimestamp(),
						.flushed = GetFlushRecPtr(nullptr)};

	survey.replayed = survey.flushed;
	for (int i = 0; i < max_wal_senders; i++)
	{
		WalSnd *live = &WalSndCtl->walsnds[i];
		WalSnd sender;
		uint32 id;

		SpinLockAcquire(&live->mutex);
		sender = *live;
		SpinLockRelease(&live->mutex);

		if (!sender_serves_standby(&sender) ||
			!sender_identify(i, sender.pid, &id))
			continue;
		standbys_add(&survey.standbys, id);
		if (sender.apply < survey.flushed)
		{
			survey.replayed = Min(survey.replayed, sender.apply);
			survey.reported = Max(survey.reported, sender.applyLag);
		}
	}
	return survey;
}

/* The same, from what another server's views show. */
LagSurvey
lag_survey_there(const char *server)
{
	LagSurvey survey = {.at = GetCurrentTimestamp()};
	List *rows = site_catalog(
		&(Site){.server = server},
		"SELECT pg_current_wal_flush_lsn() - '0/0', pid IS NOT NULL AND state IS NULL, replay_lsn - '0/0',"
		"  (extract(epoch FROM replay_lag) * 1e6)::int8, coalesce((SELECT slot_name::text FROM pg_replication_slots"
		"    WHERE active_pid = pid AND NOT temporary), concat(application_name, ' ', client_addr)) "
		"FROM (SELECT) s LEFT JOIN pg_stat_replication ON pid IN (SELECT pid FROM pg_stat_activity WHERE datid IS NULL)");
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);
		XLogRecPtr replayed = (XLogRecPtr) as_number(row[2]);

		if (is_true(row[1]))
			ereport(
				ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg(
					"on server \"%s\" the role needs pg_monitor to see the standbys",
					server));
		if (!survey.flushed)
			survey.flushed = survey.replayed = (XLogRecPtr) as_number(row[0]);
		if (!replayed || !row[4])
			continue;
		standbys_add(&survey.standbys, string_hash(row[4], strlen(row[4]) + 1));
		if (replayed < survey.flushed)
		{
			survey.replayed = Min(survey.replayed, replayed);
			survey.reported = Max(survey.reported, as_number(row[3]));
		}
	}
	return survey;
}

static void
lag_call_roll(Lag *lag, const Standbys *present)
{
	lag->missing = false;
	for (int i = 0; i < lag->seen.count; i++)
		lag->missing |= !standbys_contain(present, lag->seen.ids[i]);
	for (int i = 0; i < present->count; i++)
		standbys_add(&lag->seen, present->ids[i]);
}

/* The samples are spaced so that they span the limit. */
static void
lag_sample(Lag *lag, const LagSurvey *survey)
{
	LagSample *samples = lag->samples;
	int count = 0;

	/* Those that a missing standby has yet to replay are needed again. */
	for (int i = 0; i < lag->nsamples; i++)
		if (lag->missing || samples[i].flushed > survey->replayed)
			samples[count++] = samples[i];

	if (count < LAG_SAMPLES &&
		(lag->missing || survey->flushed > survey->replayed) &&
		(count == 0 || (survey->flushed > samples[count - 1].flushed &&
						survey->at - samples[count - 1].at >=
							lag->max_time / (LAG_SAMPLES - 1))))
		samples[count++] = (LagSample){survey->at, survey->flushed};
	lag->nsamples = count;
}

/* Takes in what the survey found.  Is the job to be held? */
bool
lag_is_excessive(Lag *lag, const LagSurvey *survey)
{
	lag_call_roll(lag, &survey->standbys);
	if (lag->max_size > 0)
		return lag->missing ||
			   survey->flushed - survey->replayed > (uint64) lag->max_size;

	lag_sample(lag, survey);
	return lag->missing || survey->reported > lag->max_time ||
		   (lag->nsamples > 0 &&
			survey->at - lag->samples[0].at > lag->max_time);
}
