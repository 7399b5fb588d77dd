/*
 * director.c
 *		The task that decides what a copy does next.
 *
 * It runs only while no other task of the job does.  Each turn releases some
 * tasks, and blocks the director until all of them have succeeded or stepped
 * back.  So it never has to think of what may be under way.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "engine/holder.h"
#include "engine/lifecycle.h"
#include "engine/stop.h"
#include "engine/transaction.h"
#include "engine/wakeup.h"
#include "kinds/copy/copy.h"
#include "store/history.h"

/* Snapshots that may be lost in a row, with no more chunks finished than before */
constexpr int MAX_ROUNDS = 10;

typedef struct Turn
{
	const Job *job;
	Task *task; /* the director */
	Copy *copy;
	List *entries;
	List *added; /* Tasks that are not in the table yet */
	bool over;	 /* all other tasks are to be forgotten */
} Turn;

static bool
portion_is_reachable(const Copy *copy, const Portion *portion)
{
	const Moment *moment =
		portion->held ? moment_at(copy, portion->server) : nullptr;

	return !portion->held || (moment && !moment->error);
}

static bool
entry_can_run(const Copy *copy, const Entry *entry)
{
	return entry_is_blocked(entry) &&
		   portion_is_reachable(copy, entry->portion) &&
		   !strings_contain(copy->absent, entry->transfer->server);
}

/* For what cannot be done without all targets. */
static void
turn_require_targets(const Turn *turn)
{
	if (turn->copy->absent)
		ereport(ERROR,
				errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
				errmsg("could not connect to server \"%s\"",
					   (char *) linitial(turn->copy->absent)));
}

static void
turn_release(Turn *turn, Task *task)
{
	task->state = TASK_READY;
	turn->task->blockers++;
}

static void
turn_add(Turn *turn, List *tasks)
{
	ListCell *cell;

	foreach (cell, tasks)
	{
		((Task *) lfirst(cell))->state = TASK_BLOCKED;
		turn->added = lappend(turn->added, lfirst(cell));
	}
}

/* Forgets all that was planned and done.  The targets must hold none of it. */
static void
turn_forget(Turn *turn)
{
	Copy *copy = turn->copy;
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, copy->transfers)
	{
		((Transfer *) lfirst(transfer))->signature = nullptr;
		foreach (cell, ((Transfer *) lfirst(transfer))->portions)
			((Portion *) lfirst(cell))->planned = false;
	}
	copy->stage = STAGE_PLAN;
	copy->bytes = 0;
	turn->entries = turn->added = NIL;
	turn->over = true;
	turn->task->blockers = 0;
}

static void
turn_start_over(Turn *turn)
{
	turn_require_targets(turn);
	undo_all(turn->copy, turn->entries);
	targets_discard(turn->copy, turn->job);
	turn_forget(turn);
	sources_divide(turn->copy);
	holder_release(turn->job);
	turn->task->flags |= DIRECTOR_AGAIN;
}

static void
turn_plan(Turn *turn)
{
	Copy *copy = turn->copy;
	List *servers = NIL;
	ListCell *transfer;
	ListCell *cell;

	copy->stage = STAGE_ROWS;

	foreach (transfer, copy->transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->portions)
			if (portion_is_reachable(copy, lfirst(cell)))
				servers =
					strings_add(servers, ((Portion *) lfirst(cell))->server);
	foreach (cell, servers)
	{
		turn_add(turn, chunks_plan(copy, lfirst(cell), false));
		if (moment_at(copy, lfirst(cell)) &&
			!moment_at(copy, lfirst(cell))->error)
			turn_add(turn, chunks_plan(copy, lfirst(cell), true));
	}
	foreach (cell, turn->added)
		turn->entries = lappend(turn->entries, entry_of(copy, lfirst(cell)));
}

/* The servers with chunks to do, or with chunks of more than one moment. */
static List *
turn_open_servers(const Turn *turn)
{
	List *servers = NIL;
	List *seen = NIL;
	List *moments = NIL;
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, turn->copy->transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->portions)
			if (!((Portion *) lfirst(cell))->planned)
				servers =
					strings_add(servers, ((Portion *) lfirst(cell))->server);

	foreach (cell, turn->entries)
	{
		Entry *entry = lfirst(cell);
		char *server = entry->portion->server;
		int nseen = list_length(seen);
		int nmoments = list_length(moments);

		if (!entry_is_blocked(entry) && entry->portion->held)
		{
			seen = strings_add(seen, server);
			moments = strings_add(moments, psprintf(INT64_FORMAT " %s",
													entry->chunk->holder,
													server ? server : ""));
		}
		if (entry_is_blocked(entry) ||
			(list_length(moments) > nmoments && list_length(seen) == nseen))
			servers = strings_add(servers, server);
	}
	return servers;
}

/* A busy source could undo each round's work for ever. */
static void
turn_count_round(Turn *turn)
{
	Copy *copy = turn->copy;
	int64 finished = 0;
	ListCell *cell;

	foreach (cell, turn->entries)
		finished += !entry_is_blocked(lfirst(cell));
	copy->rounds = finished > copy->best ? 0 : copy->rounds + 1;
	copy->best = Max(copy->best, finished);
	if (copy->rounds > MAX_ROUNDS)
		cannot_resume(
			linitial(copy->transfers),
			psprintf(
				"its snapshot was lost, or its tables were altered, %d times without progress",
				MAX_ROUNDS));
}

/* Has any chunk of the same moment seen it flushed? */
static bool
turn_saw_flush(const Turn *turn, const Chunk *chunk)
{
	ListCell *cell;

	foreach (cell, turn->entries)
	{
		const Chunk *other = ((Entry *) lfirst(cell))->chunk;

		if (other->flushed && other->holder == chunk->holder &&
			string_equal(other->origin, chunk->origin))
			return true;
	}
	return false;
}

/* Each chunk of an earlier moment is to be verified, or is stale if it cannot be. */
static void
turn_doubt(Turn *turn, const List *servers)
{
	ListCell *cell;

	foreach (cell, turn->entries)
	{
		Entry *entry = lfirst(cell);
		const Portion *portion = entry->portion;
		const Chunk *chunk = entry->chunk;
		Task *task = entry->task;

		task->flags &= ~CHUNK_LOST;
		if (!chunk->copied || !portion->held || (task->flags & CHUNK_STALE) ||
			!strings_contain(servers, portion->server) ||
			!portion_is_reachable(turn->copy, portion))
			continue;

		task->state = TASK_BLOCKED;
		task->phase =
			chunk->census &&
			string_equal(chunk->signature, portion->signature) &&
			moment_follows(moment_at(turn->copy, portion->server), chunk,
						   chunk->flushed || turn_saw_flush(turn, chunk));
		if (!task->phase)
			task->flags |= CHUNK_STALE;
	}
}

/*
 * While all are down, a holder would be of no use.  Failing to connect makes the
 * engine wait the outage out, with growing delays.
 */
static void
sources_require_one(const List *servers)
{
	ListCell *cell;

	foreach (cell, servers)
		if (!lfirst(cell) || site_is_up(&(Site){.server = lfirst(cell)}))
			return;
	if (servers)
		site_remote(&(Site){.server = linitial(servers)});
}

/* Returns false if the turn is over, because the moment has yet to come. */
static bool
turn_renew(Turn *turn, const List *servers)
{
	Copy *copy = turn->copy;
	const Moment *missing = nullptr;
	int reachable = list_length(servers);
	ListCell *cell;

	if (!moments_adopt(turn->job, copy))
	{
		sources_require_one(servers);
		turn->task->flags |=
			holder_appoint(turn->job) ? DIRECTOR_AGAIN : DIRECTOR_LATER;
		return false;
	}

	foreach (cell, copy->moments)
		if (((Moment *) lfirst(cell))->error &&
			strings_contain(servers, ((Moment *) lfirst(cell))->server))
		{
			missing = lfirst(cell);
			reachable--;
		}
	if (missing && reachable == 0)
	{
		holder_release(turn->job);
		moment_raise(missing);
	}

	turn_count_round(turn);
	sources_require_types(copy);
	foreach (cell, strings_add(list_copy(servers), copy->server))
	{
		const Moment *moment = moment_at(copy, lfirst(cell));

		if (!(moment && moment->error) &&
			families_have_changed(copy, lfirst(cell)))
		{
			turn_start_over(turn);
			return false;
		}
	}
	turn_doubt(turn, servers);
	turn_plan(turn);
	return true;
}

/* Releases the chunks to verify; or else the earliest wave of those to copy. */
static bool
turn_release_chunks(Turn *turn, bool verifying)
{
	List *ready = NIL;
	int64 wave = PG_INT64_MAX;
	ListCell *cell;

	foreach (cell, turn->entries)
	{
		Entry *entry = lfirst(cell);
		int64 own =
			verifying || entry->transfer->staging ? 0 : entry->transfer->wave;

		if (!entry_can_run(turn->copy, entry) ||
			(entry->task->phase != 0) != verifying || own > wave)
			continue;
		ready = lappend(own < wave ? NIL : ready, entry->task);
		wave = own;
	}
	foreach (cell, ready)
		turn_release(turn, lfirst(cell));
	return ready != NIL;
}

static bool
turn_needs_moment(const Turn *turn)
{
	bool can_go_on = false;
	ListCell *cell;

	foreach (cell, turn->entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->task->flags & CHUNK_LOST)
			return true;
		can_go_on |= entry_can_run(turn->copy, entry);
	}
	if (!can_go_on && turn->copy->stage != STAGE_PLAN)
		turn_require_targets(turn);
	return !can_go_on;
}

/* Returns true when all rows are in. */
static bool
turn_direct_rows(Turn *turn)
{
	List *servers = turn_open_servers(turn);

	if (servers == NIL && turn->copy->stage != STAGE_PLAN)
		return true;
	if (turn_needs_moment(turn) && !turn_renew(turn, servers))
		return false;

	/* A row that has moved must leave its old chunk before it comes with the new. */
	if (turn_release_chunks(turn, true))
		return false;
	if (!undo_stale(turn->copy, turn->entries))
		turn_start_over(turn);
	else if (!turn_release_chunks(turn, false))
		turn->task->flags |= DIRECTOR_AGAIN;
	return false;
}

static void
turn_direct_finish(Turn *turn)
{
	Copy *copy = turn->copy;
	ListCell *cell;

	turn_require_targets(turn);
	holder_release(turn->job);
	while (turn->added == NIL && ++copy->stage < STAGE_FINISH)
		turn_add(turn, copy->stage == STAGE_INDEXES
						   ? finish_indexes(copy, turn->job)
						   : finish_statistics(copy));
	foreach (cell, turn->added)
		turn_release(turn, lfirst(cell));
	if (turn->added)
		return;

	foreach (cell, copy_target_servers(copy))
		finish_targets(copy, turn->job, lfirst(cell));
	copy->stage = STAGE_DONE;
}

static void
tasks_forget(Job *job)
{
	Bitmapset *ids = nullptr;
	ListCell *cell;

	foreach (cell, history_list(job->id))
		ids = bms_add_member(ids, (int) ((Task *) lfirst(cell))->id);
	history_revoke(job->id, ids);
	foreach (cell, task_list(job))
		if (((Task *) lfirst(cell))->id != DIRECTOR)
			task_delete(job, lfirst(cell));
	job->tasks = 1;
}

/* Stores what the turn has made of the job, which is locked, and of its tasks. */
static void
turn_save(Turn *turn, Job *job)
{
	Bitmapset *revoked = nullptr;
	ListCell *cell;

	if (turn->over)
		tasks_forget(job);
	foreach (cell, turn->entries)
	{
		Entry *entry = lfirst(cell);
		Task *task = entry->task;

		if (task->id == 0 || task->state == TASK_SUCCEEDED)
			continue;
		if (!ItemPointerIsValid(&task->tid))
			revoked = bms_add_member(revoked, (int) task->id);
		task->finished_at = task->rows = 0;
		chunk_write(entry->chunk, task);
		task_save(job, task);
	}
	history_revoke(job->id, revoked);

	foreach (cell, turn->added)
	{
		Task *task = lfirst(cell);

		task->job = job->id;
		task->id = ++job->tasks;
		task_save(job, task);
	}
	copy_write(turn->copy, job);
}

void
director_run(const Job *job, Task *task)
{
	Job *current = job_find(job->id);
	Turn turn = {.job = job,
				 .task = task,
				 .copy = copy_read(current ? current : job)};
	Copy *copy = turn.copy;
	bool resumed = copy->resumed_at != job->resumed_at;
	List *pages;

	if (resumed)
		copy->rounds = 0;
	copy->resumed_at = job->resumed_at;
	turn.entries = entries_list(copy, job);
	pages = ledger_open(copy, current ? current : job, turn.entries);
	if (copy->half_cleared)
		turn_start_over(&turn);
	else
	{
		targets_review(copy, turn.entries, resumed);
		if (turn_direct_rows(&turn))
			turn_direct_finish(&turn);
	}

	/* A cancel that has come meanwhile must find the targets as they were. */
	current = job_lock(job->id);
	if (!current || current->state == JOB_CANCELLED)
		moment_lose();
	ledger_close(copy, pages, false);
	if (copy->stage == STAGE_DONE)
		finish_shards(copy);
	turn_save(&turn, current);
	lifecycle_save(current);

	transaction_make_durable();
	wakeup_job(current, WAKE_CHANGED);
	if (task->blockers > 0)
		wakeup_tasks(current, DIRECTOR + 1, current->tasks);
}

/*
 * A copy that has failed keeps everything.  If nothing is left of one that was
 * cancelled, a resume starts over.
 */
void
director_tidy(Job *job)
{
	Task director = {};
	Turn turn = {.job = job, .task = &director, .copy = copy_read(job)};
	bool cleared = turn.copy->stage == STAGE_DONE;
	bool ours = job->database == MyDatabaseId;
	List *pages = NIL;

	if (job->state == JOB_FAILED)
		return;
	turn.entries = cleared ? NIL : entries_list(turn.copy, job);
	if (ours)
		pages = ledger_open(turn.copy, job, turn.entries);
	if (!cleared)
	{
		cleared = undo_what_is_left(turn.copy, turn.entries, job) &&
				  turn.copy->finished == NIL;
		targets_discard(turn.copy, job);
	}
	/* Once the marks have gone, our tasks must follow. */
	stop_waive();
	ledger_close(turn.copy, pages, cleared || job->state == JOB_DROPPED);
	if (!cleared || job->state == JOB_DROPPED ||
		!task_lock(job, DIRECTOR, &director))
		return;

	turn_forget(&turn);
	turn_save(&turn, job);
	job_save(job);
	director.state = TASK_READY;
	director.due = director.flags = 0;
	task_save(job, &director);
}
