/*
 * transfer.c
 *		Copying one chunk, and finding out later whether it has changed.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/statement.h"
#include "engine/stop.h"
#include "kinds/copy/copy.h"
#include "kinds/copy/stream.h"
#include "ranges/bulk.h"

/* A table is extended by up to so many blocks before they are needed. */
constexpr int SPARE_BLOCKS = 512;

static void
signature_require(const Site *site, Probe probe)
{
	const char *expected = probe.signature;

	signatures_read(site, &probe, 1);
	if (!string_equal(probe.signature, expected))
		moment_lose();
}

/*
 * A filter, a policy, a view or a statement may read other tables.  We have them
 * locked, and the catalog under our snapshot has the files that they had then.
 */
static void
source_check(const Copy *copy, const Entry *entry, const Site *site)
{
	const Portion *portion = entry->portion;

	key_require_order(site, portion->order_test);
	if (portion->held &&
		(copy->filter || copy->recipes || portion->sifted ||
		 portion->division != BY_BLOCKS) &&
		site_catalog(
			site,
			"SELECT FROM pg_locks LEFT JOIN pg_class c ON c.oid = relation "
			"WHERE pid = pg_backend_pid() AND mode = 'AccessShareLock' AND relation >= 16384"
			"  AND coalesce(relkind, 'r') IN ('r', 'm') AND coalesce(relfilenode, 0) <> pg_relation_filenode(relation)"
			"  AND (c.oid IS NOT NULL OR pg_describe_object('pg_class'::regclass, relation, 0) ~ '^(table|materialized)')"
			"  AND relation NOT IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock')"))
		moment_lose();
}

/*
 * A rewrite or a TRUNCATE shows through any snapshot.  If there has been none by
 * the time that we have read, there was none before.  "present" is the source
 * without the snapshot.
 */
static void
chunk_vouch(const Copy *copy, Entry *entry, const Site *present)
{
	const Portion *portion = entry->portion;
	const Moment *moment = moment_at(copy, portion->server);
	Chunk *chunk = entry->chunk;

	if (!portion->held)
		return;
	signature_require(present, portion_probe(portion));
	chunk->holder = copy->holder;
	chunk->origin = moment->origin;
	chunk->position = moment->position;
	chunk->era = moment->era;
	chunk->flushed = moment_is_flushed(moment, present);
	chunk->xmin = moment->xmin;
	chunk->signature = portion->signature;
}

/*
 * A chunk's census is the number of its rows.  If not all rows are for us, which
 * ones are can change without any being written, so it has their TIDs' hash too.
 * With "xmin", it is NULL if any row is as new as that.  A frozen xid may seem to
 * lie ahead; as an oid, its negative age is a great one.
 */
static char *
chunk_census(const Site *site, const Copy *copy, const Entry *entry, int64 xmin)
{
	char **row = first_row(site_query(
		site,
		psprintf(
			"SELECT pg_catalog.count(*), %s, %s %s",
			entry->portion->sifted
				? "pg_catalog.sum(pg_catalog.hashtidextended(ctid, 0))"
				: "NULL",
			xmin
				? psprintf(
					  "pg_catalog.oidle(pg_catalog.min(pg_catalog.age(xmin)::pg_catalog.oid),"
					  " pg_catalog.age('%u'::pg_catalog.xid)::pg_catalog.oid)",
					  (TransactionId) xmin)
				: "false",
			chunk_rows_sql(copy, entry))));

	if (is_true(row[2]))
		return nullptr;
	return row[1] ? psprintf(INT64_FORMAT " %s", as_number(row[0]), row[1])
				  : psprintf(INT64_FORMAT, as_number(row[0]));
}

/* Is the chunk, which was copied at an earlier moment, the same at this one? */
bool
chunk_verify(const Job *job, Entry *entry)
{
	const Copy *copy = copy_of(job);
	Site site = moment_enter(job, copy, entry->portion);
	char *census = chunk_census(&site, copy, entry, entry->chunk->xmin);

	source_check(copy, entry, &site);
	moment_leave(&site);
	chunk_vouch(copy, entry, &site);
	return census && string_equal(census, entry->chunk->census);
}

static int64
rows_insert(const Site *source, const Copy *copy, const Entry *entry)
{
	char *columns = strings_join(entry->transfer->columns, ", ");

	bulk_allow();
	return statement_run_at(
		psprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s %s",
				 transfer_table(entry->transfer), columns, columns,
				 chunk_rows_sql(copy, entry)),
		source->snapshot, None_Receiver);
}

/* Sets *read to the rows that came from the source. */
static int64
rows_stream(const Site *source, const Site *target, const Copy *copy,
			const Entry *entry, int64 *read)
{
	const Transfer *transfer = entry->transfer;
	int nest_level = NewGUCNestLevel();
	Stream *input;
	Stream *stream;
	int64 rows;

	/* What is written as text must read back the same. */
	if (!source->server || transfer->parent || !transfer->binary)
		site_fix_settings();
	PushActiveSnapshot(GetTransactionSnapshot());
	input = stream_open(source,
						psprintf("SELECT %s %s",
								 strings_join(transfer->outputs, ", "),
								 chunk_rows_sql(copy, entry)),
						transfer->binary);
	stream = transfer->parent ? stream_route(input, transfer) : input;
	rows = target->server ? send_stream(stream, target, transfer)
						  : load_stream(stream, transfer);
	PopActiveSnapshot();
	AtEOXact_GUC(true, nest_level);

	*read = input->rows;
	return rows;
}

/* Its length in blocks, and the xid that our rows have. */
static char **
table_look(const Site *site, const char *table)
{
	return first_row(site_catalog(
		site,
		"SELECT pg_relation_size(%s) / current_setting('block_size')::int, txid_current()",
		quote_literal_cstr(table)));
}

/* Fills in what was written, through the site that has the transaction. */
static void
chunk_move(const Copy *copy, Entry *entry, const Site *source,
		   const Site *writer, RangeRunner runner)
{
	const Transfer *transfer = entry->transfer;
	Chunk *chunk = entry->chunk;
	int64 before =
		chunk->low || chunk->high || chunk->condition
			? as_number(table_look(writer, transfer_table(transfer))[0])
			: 0;
	char **after;
	bool irreversible = transfer->irreversible;
	int64 read = -1;

	if (copy->recipes)
		chunk->rows =
			runner(linitial(copy->recipes),
				   range_make(chunk->low ? &chunk->low : nullptr,
							  chunk->high ? &chunk->high : nullptr, 0),
				   source, &irreversible);
	else if (source->server || writer->server || transfer->parent)
		chunk->rows = rows_stream(source, writer, copy, entry, &read);
	else
	{
		chunk->rows = rows_insert(source, copy, entry);
		read = transfer->has_triggers ? -1 : chunk->rows;
	}

	if (entry->portion->division == BY_BLOCKS)
		chunk->census = entry->portion->sifted || read < 0
							? chunk_census(source, copy, entry, 0)
							: psprintf(INT64_FORMAT, read);
	chunk->copied = true;
	after = table_look(writer, transfer_table(transfer));
	chunk->xid = irreversible ? 0 : (TransactionId) as_number(after[1]);
	chunk->first_block = Max(0, before - SPARE_BLOCKS);
	chunk->last_block = as_number(after[0]);
	chunk->identity = transfer->identity;
}

/* Returns whether an earlier attempt has committed on the target's server. */
static bool
chunk_find_mark(const Job *job, Entry *entry, const Site *target)
{
	Mark mark = copy_mark(job, target->server, entry->task->id);
	char *note = mark_await(site_remote(target), &mark);

	if (!note)
		return false;
	entry_adopt(entry, note);
	if (entry->portion->held && entry->chunk->holder != copy_of(job)->holder)
		entry->task->flags |= CHUNK_LOST;
	return true;
}

/*
 * A statement of split's reads and writes in one transaction.  On another server,
 * the target's connection then serves to see the present.
 */
void
chunk_copy(const Job *job, Entry *entry, RangeRunner runner)
{
	const Copy *copy = copy_of(job);
	Site target = target_site(entry->transfer->server);
	bool joint = copy->recipes && target.server;
	Mark mark;
	Site source;
	Site writer;

	if (target.server && chunk_find_mark(job, entry, &target))
		return;
	if (joint)
		marks_table(remote_connect(target.server, 0));
	source = moment_enter(job, copy, entry->portion);
	writer = joint ? source : target;
	if (target.server && !joint)
		target_begin(&target);

	chunk_move(copy, entry, &source, &writer, runner);
	source_check(copy, entry, &source);
	if (!joint)
		moment_leave(&source);
	chunk_vouch(copy, entry, joint ? &target : &source);

	/* Our lock keeps the target as it is now, but it may have been emptied. */
	signature_require(&target, transfer_probe(entry->transfer));
	if (!writer.server)
		return;

	mark = copy_mark(job, target.server, entry->task->id);
	site_execute(&writer, mark_insert(site_remote(&writer), &mark,
									  chunk_format(entry->chunk)));
	stop_check();
	remote_query(site_remote(&writer), "COMMIT");
	stop_waive();
}
