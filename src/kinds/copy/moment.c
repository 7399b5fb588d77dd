/*
 * moment.c
 *		The snapshots that chunks are read under, one for each server.
 *
 * The holder takes them.  The director adopts them, and notes what a later moment
 * will need to compare itself with this one.  Each chunk enters one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/holder.h"
#include "engine/transaction.h"
#include "errcodes.h"
#include "kinds/copy/copy.h"

#define BEGIN_READING "BEGIN ISOLATION LEVEL REPEATABLE READ"
#define CURRENT_SNAPSHOT "pg_catalog.txid_current_snapshot()"

/* Beyond this, the ages of xids say nothing. */
constexpr int64 MAX_XID_DISTANCE = 1 << 30;

static List *
held_portions(const Copy *copy)
{
	List *portions = NIL;
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, copy->transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->portions)
			if (((Portion *) lfirst(cell))->held)
				portions = lappend(portions, lfirst(cell));
	return portions;
}

static void
moment_export(void *arg)
{
	Moment *moment = arg;
	Site site = {.server = moment->server};
	char **row;

	remote_query(site_remote(&site), BEGIN_READING " READ ONLY");
	row =
		first_row(site_catalog(&site,
							   "SELECT pg_export_snapshot(), " CURRENT_SNAPSHOT
							   ", set_config('application_name', %s, true)",
							   quote_literal_cstr(application_name)));
	if (!row[0] || !row[1])
		elog(ERROR, "server \"%s\" exported no snapshot", moment->server);
	moment->export = row[0];
	moment->snapshot = row[1];
}

/* In the holder. */
char *
moments_hold(const Job *job, bool *here)
{
	List *servers = NIL;
	List *moments = NIL;
	ListCell *cell;

	foreach (cell, held_portions(copy_of(job)))
		servers = strings_add(servers, ((Portion *) lfirst(cell))->server);
	foreach (cell, servers)
	{
		Moment *moment = palloc0(sizeof(Moment));
		ErrorData *error;

		/* A server that cannot be reached must not keep us from the others. */
		moment->server = lfirst(cell);
		*here |= !moment->server;
		if (moment->server &&
			(error = transaction_try(moment_export, moment)) != nullptr)
		{
			moment->code = error->sqlerrcode;
			moment->error = error->message;
		}
		moments = lappend(moments, moment);
	}
	return moments_format(moments);
}

/* Returns NULL if nothing is held there. */
Moment *
moment_at(const Copy *copy, const char *server)
{
	ListCell *cell;

	foreach (cell, copy->moments)
		if (string_equal(((Moment *) lfirst(cell))->server, server))
			return lfirst(cell);
	return nullptr;
}

/* Why there is none. */
void
moment_raise(const Moment *moment)
{
	ereport(ERROR, errcode((int) moment->code),
			errmsg_internal("%s", moment->error));
}

void
moment_lose(void)
{
	ereport(ERROR, errcode(ERRCODE_FANOUT_MOMENT_LOST),
			errmsg("the copy's snapshot is lost"));
}

/* A server that has restarted may give the same name to another's snapshot. */
static void
moment_import(const Site *site, const Moment *moment, bool writes)
{
	MemoryContext context = CurrentMemoryContext;
	char *preamble = site_preamble(site, false);
	List *volatile rows = NIL;

	PG_TRY();
	{
		rows = remote_query(
			site_remote(site),
			psprintf(
				BEGIN_READING
				" READ %s; SET TRANSACTION SNAPSHOT %s; %sSELECT " CURRENT_SNAPSHOT,
				writes ? "WRITE" : "ONLY", quote_literal_cstr(moment->export),
				preamble));
	}
	PG_CATCH();
	{
		int code = geterrcode();

		if (code != ERRCODE_INVALID_PARAMETER_VALUE &&
			code != ERRCODE_UNDEFINED_OBJECT &&
			code != ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE &&
			code != ERRCODE_FEATURE_NOT_SUPPORTED)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();

	if (rows == NIL || !string_equal(first_row(rows)[0], moment->snapshot))
		moment_lose();
}

/* The site to read the portion at, until moment_leave. */
Site
moment_enter(const Job *job, const Copy *copy, const Portion *portion)
{
	Site site = {.server = portion->server,
				 .session = copy->recipes ? job->session : nullptr};

	if (portion->held && site.server)
		moment_import(&site, moment_at(copy, site.server),
					  copy->recipes != NIL);
	else if (portion->held &&
			 !(site.snapshot = holder_snapshot(job, copy->holder)))
		moment_lose();
	else if (site.server)
		remote_query(site_remote(&site), psprintf("BEGIN READ ONLY; %s",
												  site_preamble(&site, false)));
	return site;
}

/* From here on, the site shows the present. */
void
moment_leave(Site *site)
{
	if (site->server)
		remote_query(site_remote(site), "COMMIT");
	else if (site->snapshot)
		UnregisterSnapshot(site->snapshot);
	site->snapshot = nullptr;
}

/* Its cluster and database, or NULL if we may not know. */
char *
site_origin(const Site *site)
{
	if (!site_catalog(
			site,
			"SELECT WHERE has_function_privilege('pg_control_system()', 'EXECUTE')"
			"  AND has_function_privilege('pg_control_checkpoint()', 'EXECUTE')"
			"  AND has_function_privilege('pg_control_recovery()', 'EXECUTE')"))
		return nullptr;
	return first_row(site_catalog(
		site,
		"SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database "
		"WHERE datname = current_database()"))[0];
}

static bool
is_flushed(const Site *site, int64 position)
{
	return site_catalog(
			   site,
			   "SELECT WHERE pg_current_wal_flush_lsn() - '0/0' >= " INT64_FORMAT,
			   position) != NIL;
}

/* Could no crash take back what the snapshot sees?  The site must show the present. */
bool
moment_is_flushed(const Moment *moment, const Site *site)
{
	return moment->flushed ||
		   (moment->origin && is_flushed(site, moment->position));
}

/*
 * Here, the director's own commit does the flushing, and for a standby the primary
 * has.  Elsewhere, ending a transaction that has an xid makes the WAL writer do it soon.
 */
static void
moment_locate(Moment *moment, const Site *site)
{
	char *origin = site_origin(site);
	char **row;

	if (!origin)
		return;
	row = first_row(site_catalog(
		site,
		"SELECT standby, CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END - '0/0',"
		"  CASE WHEN standby THEN greatest(timeline_id, min_recovery_end_timeline)"
		"       ELSE ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int END,"
		"  pg_stat_get_bgwriter_stat_reset_time() AT TIME ZONE 'UTC' "
		"FROM pg_is_in_recovery() AS standby, pg_control_checkpoint(), pg_control_recovery()"));

	moment->position = as_number(row[1]);
	moment->origin = psprintf("%s/" INT64_FORMAT, origin, as_number(row[2]));
	moment->era = row[3];
	moment->flushed =
		!site->server || is_true(row[0]) || is_flushed(site, moment->position);
	if (!moment->flushed)
		site_catalog(site, "SELECT txid_current()");
}

static void
moment_survey(const Job *job, Copy *copy, Moment *moment)
{
	Site site =
		moment_enter(job, copy,
					 &(Portion){.server = moment->server, .held = true});
	List *portions = NIL;
	Probe *probes;
	ListCell *cell;

	foreach (cell, held_portions(copy))
		if (string_equal(((Portion *) lfirst(cell))->server, moment->server))
			portions = lappend(portions, lfirst(cell));
	probes = palloc(list_length(portions) * sizeof(Probe));
	foreach (cell, portions)
		probes[foreach_current_index(cell)] = portion_probe(lfirst(cell));
	signatures_read(&site, probes, list_length(portions));
	foreach (cell, portions)
		((Portion *) lfirst(cell))->signature =
			probes[foreach_current_index(cell)].signature;

	moment->xmin = as_number(
		site_value(&site,
				   "SELECT pg_catalog.txid_snapshot_xmin(" CURRENT_SNAPSHOT
				   ")"));
	moment_leave(&site);
	moment_locate(moment, &site);
}

/* Returns false if the job has no holder that the copy has not used yet. */
bool
moments_adopt(const Job *job, Copy *copy)
{
	char *message;
	int64 holder;
	ListCell *cell;

	if (held_portions(copy) == NIL)
		return true;
	holder = holder_await(job, &message);
	if (holder == 0 || holder == copy->holder)
		return false;

	copy->holder = holder;
	copy->moments = moments_parse(message);
	foreach (cell, copy->moments)
		if (!((Moment *) lfirst(cell))->error)
			moment_survey(job, copy, lfirst(cell));
	return true;
}

/*
 * Can xids tell what has changed since the chunk was read?  A crash can take back
 * commits that its snapshot saw and give their xids out again, unless they were
 * "flushed".
 */
bool
moment_follows(const Moment *moment, const Chunk *chunk, bool flushed)
{
	return moment->origin && string_equal(moment->origin, chunk->origin) &&
		   (flushed ||
			(moment->era && string_equal(moment->era, chunk->era))) &&
		   moment->position >= chunk->position && moment->xmin >= chunk->xmin &&
		   moment->xmin - chunk->xmin < MAX_XID_DISTANCE;
}
