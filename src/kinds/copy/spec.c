/*
 * spec.c
 *		A copy as it is stored: in the job's spec and its tasks' arguments.
 *
 * Tables go by name, so that all this survives a dump.
 */
#include "postgres.h"

#include "engine/arguments.h"
#include "kinds/copy/copy.h"
#include "store/history.h"

#define F RECORD_FIELD

static const Field portion_fields[] = {
	F(Portion, server, TEXT),	 F(Portion, relation, TEXT),
	F(Portion, only, FLAG),		 F(Portion, from, TEXT),
	F(Portion, division, INT),	 F(Portion, held, FLAG),
	F(Portion, sifted, FLAG),	 F(Portion, complex, FLAG),
	F(Portion, planned, FLAG),	 F(Portion, order_test, TEXT),
	F(Portion, signature, TEXT),
};
static const Record portion_record = RECORD(Portion, portion_fields);

static const Field family_fields[] = {
	F(Family, server, TEXT),
	F(Family, relation, TEXT),
	F(Family, leaves, LIST),
};
static const Record family_record = RECORD(Family, family_fields);

static const Field index_fields[] = {
	F(IndexPlan, name, TEXT),		F(IndexPlan, unique, FLAG),
	F(IndexPlan, definition, TEXT), F(IndexPlan, constraint, TEXT),
	F(IndexPlan, timing, TEXT),
};
static const Record index_record = RECORD(IndexPlan, index_fields);

static const Field transfer_fields[] = {
	F(Transfer, source, TEXT),
	F(Transfer, source_types, LIST),
	F(Transfer, condition, TEXT),
	F(Transfer, inputs, LIST),
	F(Transfer, parent, TEXT),
	F(Transfer, partition, TEXT),
	F(Transfer, partitions, LIST),
	F(Transfer, published, FLAG),
	RECORD_LIST(Transfer, portions, portion_record),
	RECORD_LIST(Transfer, families, family_record),
	F(Transfer, server, TEXT),
	F(Transfer, schema, TEXT),
	F(Transfer, name, TEXT),
	F(Transfer, target, TEXT),
	F(Transfer, columns, LIST),
	F(Transfer, types, LIST),
	F(Transfer, outputs, LIST),
	F(Transfer, binary, FLAG),
	F(Transfer, serial, FLAG),
	F(Transfer, has_triggers, FLAG),
	F(Transfer, complex, FLAG),
	F(Transfer, irreversible, FLAG),
	F(Transfer, wave, INT),
	F(Transfer, staging, TEXT),
	F(Transfer, definition, TEXT),
	F(Transfer, creates, FLAG),
	F(Transfer, shape, TEXT),
	RECORD_LIST(Transfer, indexes, index_record),
	F(Transfer, signature, TEXT),
	F(Transfer, identity, TEXT),
};
static const Record transfer_record = RECORD(Transfer, transfer_fields);

static const Field moment_fields[] = {
	F(Moment, server, TEXT),   F(Moment, export, TEXT),
	F(Moment, snapshot, TEXT), F(Moment, origin, TEXT),
	F(Moment, position, INT),  F(Moment, flushed, FLAG),
	F(Moment, era, TEXT),	   F(Moment, xmin, INT),
	F(Moment, code, INT),	   F(Moment, error, TEXT),
};
static const Record moment_record = RECORD(Moment, moment_fields);

static const Field copy_fields[] = {
	F(Copy, server, TEXT),
	F(Copy, mode, TEXT),
	F(Copy, filter, TEXT),
	F(Copy, key, TEXT),
	F(Copy, consistent, FLAG),
	F(Copy, chunk_bytes, INT),
	RECORD_LIST(Copy, transfers, transfer_record),
	RECORD_LIST(Copy, recipes, recipe_record),
	F(Copy, stage, INT),
	F(Copy, bytes, INT),
	F(Copy, holder, INT),
	RECORD_LIST(Copy, moments, moment_record),
	F(Copy, resumed_at, INT),
	F(Copy, best, INT),
	F(Copy, rounds, INT),
};
static const Record copy_record = RECORD(Copy, copy_fields);

static const Field chunk_fields[] = {
	F(Chunk, bytes, INT),		F(Chunk, transfer, INT),
	F(Chunk, portion, INT),		F(Chunk, low, TEXT),
	F(Chunk, high, TEXT),		F(Chunk, condition, TEXT),
	F(Chunk, statement, TEXT),	F(Chunk, copied, FLAG),
	F(Chunk, holder, INT),		F(Chunk, origin, TEXT),
	F(Chunk, position, INT),	F(Chunk, flushed, FLAG),
	F(Chunk, era, TEXT),		F(Chunk, xmin, INT),
	F(Chunk, signature, TEXT),	F(Chunk, census, TEXT),
	F(Chunk, rows, INT),		F(Chunk, xid, INT),
	F(Chunk, first_block, INT), F(Chunk, last_block, INT),
	F(Chunk, identity, TEXT),
};
static const Record chunk_record = RECORD(Chunk, chunk_fields);

/* One that the caller may change. */
Copy *
copy_read(const Job *job)
{
	return record_unpack(&copy_record, job->spec);
}

static void *
copy_load(const Job *job)
{
	return copy_read(job);
}

const Copy *
copy_of(const Job *job)
{
	return kind_cache(job, copy_load);
}

void
copy_write(Copy *copy, Job *job)
{
	job->spec = record_pack(&copy_record, copy);
}

char *
moments_format(List *moments)
{
	return record_format(&copy_record, &(Copy){.moments = moments});
}

List *
moments_parse(const char *text)
{
	return ((Copy *) record_parse(&copy_record, text))->moments;
}

char *
chunk_format(const Chunk *chunk)
{
	return record_format(&chunk_record, chunk);
}

Chunk *
chunk_parse(const char *text)
{
	return record_parse(&chunk_record, text);
}

/* The bytes come first, and by themselves, for progress to read quickly. */
void
chunk_write(const Chunk *chunk, Task *task)
{
	task->args = arguments_from_strings((const char *[]){psprintf(INT64_FORMAT,
																  chunk->bytes),
														 chunk_format(chunk)},
										2);
}

Entry *
entry_of(const Copy *copy, Task *task)
{
	Entry *entry = palloc0(sizeof(Entry));

	entry->task = task;
	entry->chunk = chunk_parse(arguments_to_strings(task->args)[1]);
	entry->transfer = list_nth(copy->transfers, (int) entry->chunk->transfer);
	if (!entry->chunk->statement)
		entry->portion =
			list_nth(entry->transfer->portions, (int) entry->chunk->portion);
	return entry;
}

/* The chunk's rows are not in the target any more. */
void
entry_clear(Entry *entry)
{
	Chunk *chunk = entry->chunk;

	*chunk = (Chunk){.bytes = chunk->bytes,
					 .transfer = chunk->transfer,
					 .portion = chunk->portion,
					 .low = chunk->low,
					 .high = chunk->high,
					 .condition = chunk->condition};
	entry->task->state = TASK_BLOCKED;
	entry->task->flags &= ~CHUNK_STALE;
	entry->task->phase = 0;
}

/* All chunks of rows, finished or not. */
List *
entries_list(const Copy *copy, const Job *job)
{
	List *entries = NIL;
	ListCell *cell;

	foreach (cell, list_concat(history_list(job->id), task_list(job)))
	{
		Task *task = lfirst(cell);
		Entry *entry = task->id == DIRECTOR ? nullptr : entry_of(copy, task);

		if (entry && entry->portion)
			entries = lappend(entries, entry);
	}
	return entries;
}

/* Those that are neither finished nor absent.  NULL stands for this server. */
List *
copy_target_servers(const Copy *copy)
{
	List *servers = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
		if (!strings_contain(list_concat_copy(copy->finished, copy->absent),
							 ((Transfer *) lfirst(cell))->server))
			servers = strings_add(servers, ((Transfer *) lfirst(cell))->server);
	return servers;
}

List *
copy_transfers_to(const Copy *copy, const char *server)
{
	List *transfers = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
		if (string_equal(((Transfer *) lfirst(cell))->server, server))
			transfers = lappend(transfers, lfirst(cell));
	return transfers;
}
