/*
 * chunks.c
 *		Cutting portions into chunks.
 *
 * Neighbours share a bound, and the outermost have no limit.  So each row is in
 * exactly one chunk, however the table grows or is rewritten afterwards.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "engine/engine.h"
#include "kinds/copy/copy.h"
#include "ranges/plan.h"

/* A chunk is what a changed row costs a resume, and each has a small price. */
constexpr int64 MIN_CHUNK_BYTES = 1024 * 1024;
constexpr int64 MAX_CHUNK_BYTES = 8 * 1024 * 1024;
constexpr int WANTED_CHUNKS = 32;
constexpr int MAX_CHUNKS = 4000;

constexpr int KEY_CHUNKS = 32; /* if the size is not known */
constexpr int MAX_KEY_CHUNKS = 1000;

typedef struct Cutter
{
	Copy *copy;
	Site site;
	int64 size; /* of a chunk */
	List *tasks;

	/* The portion in hand */
	Chunk chunk;
	Portion *portion;
	const TableInfo *table;
} Cutter;

static void
cutter_add(Cutter *cutter, int count, const char *range)
{
	Task *task = palloc0(sizeof(Task));

	cutter->chunk.bytes = cutter->table->bytes / count;
	cutter->copy->bytes += cutter->chunk.bytes;
	chunk_write(&cutter->chunk, task);
	task->label = count > 1 ? psprintf("%s %s", cutter->table->name, range)
							: cutter->table->name;
	cutter->tasks = lappend(cutter->tasks, task);
}

/* If TOAST makes one block too much for a chunk, the bounds are those of rows. */
static List *
block_bounds(const Cutter *cutter, int64 count)
{
	int64 blocks = cutter->table->blocks;
	List *bounds = NIL;

	for (int64 i = 1; i < count && count <= blocks; i++)
		bounds = lappend(bounds,
						 psprintf("(" INT64_FORMAT ",0)", blocks * i / count));
	if (count <= Max(blocks, 1))
		return bounds;

	return first_column(site_catalog(
		&cutter->site,
		"SELECT DISTINCT id FROM (SELECT ctid AS id, row_number() OVER (ORDER BY ctid) - 1 AS n,"
		"  count(*) OVER () AS total FROM %s) s WHERE n > 0 AND n * " INT64_FORMAT
		" %% total < " INT64_FORMAT " ORDER BY id",
		cutter->portion->from, count, count));
}

static void
cut_by_blocks(Cutter *cutter, int64 count)
{
	List *bounds = block_bounds(cutter, count);
	Chunk *chunk = &cutter->chunk;

	for (int i = 0; i <= list_length(bounds); i++)
	{
		chunk->low = chunk->high;
		chunk->high = i < list_length(bounds) ? list_nth(bounds, i) : nullptr;
		cutter_add(cutter, list_length(bounds) + 1,
				   psprintf("[%s, %s)", chunk->low ? chunk->low : "(0,0)",
							chunk->high ? chunk->high : ""));
	}
}

/*
 * Another kind of server may order keys otherwise than the sample did.  So a row
 * belongs to the first range whose upper bound it is below.
 */
static char *
foreign_condition(const Recipe *recipe, List *ranges, int position)
{
	List *terms = list_make1(
		range_condition(recipe, list_nth(ranges, position), recipe->columns));

	for (int i = 1;
		 i < position && !((Range *) list_nth(ranges, position))->nulls; i++)
		terms = lappend(
			terms,
			range_condition(recipe,
							range_make(((Range *) list_nth(ranges, i))->low,
									   nullptr, 0),
							recipe->columns));
	return strings_join(terms, " AND ");
}

static void
cut_by_key(Cutter *cutter, int64 count)
{
	bool foreign =
		cutter->table->kind == RELKIND_VIEW || cutter->table->has_foreign;
	const Recipe *recipe;
	const SplitKey *key;
	List *keys;
	List *ranges;

	current_site = &cutter->site;
	keys = key_candidates(rel_describe(cutter->portion->relation,
									   cutter->portion->only),
						  cutter->copy->key);
	if (keys == NIL)
	{
		cutter_add(cutter, 1, nullptr);
		return;
	}

	key = linitial(keys);
	recipe = recipe_for_key(key);
	cutter->portion->order_test = key_order_test(key);
	if (foreign)
		count = KEY_CHUNKS;
	else if (!key->indexed)
		count = Min(count, 2 * engine_cores());
	ranges = plan_evenly(recipe, key, (int) Min(count, MAX_KEY_CHUNKS));

	for (int i = 0; i < list_length(ranges); i++)
	{
		Range *range = list_nth(ranges, i);

		cutter->chunk.condition =
			foreign ? foreign_condition(recipe, ranges, i)
					: range_condition(recipe, range, recipe->columns);
		cutter_add(cutter, list_length(ranges), range_label(recipe, range));
	}
}

static int64
chunk_size(const Copy *copy, List *tables)
{
	int64 total = 0;
	ListCell *cell;

	foreach (cell, tables)
		total += ((TableInfo *) lfirst(cell))->bytes;
	return Max(total / MAX_CHUNKS,
			   copy->chunk_bytes > 0
				   ? copy->chunk_bytes
				   : Min(Max(total / WANTED_CHUNKS, MIN_CHUNK_BYTES),
						 MAX_CHUNK_BYTES));
}

/* Returns Tasks for the server's portions that have none, and are held or not. */
List *
chunks_plan(Copy *copy, const char *server, bool held)
{
	Cutter cutter = {.copy = copy, .site.server = server};
	List *chunks = NIL;
	List *names = NIL;
	List *tables;
	ListCell *transfer;
	ListCell *cell;

	foreach (transfer, copy->transfers)
		foreach (cell, ((Transfer *) lfirst(transfer))->portions)
		{
			Portion *portion = lfirst(cell);
			Chunk *chunk;

			if (portion->planned || portion->held != held ||
				!string_equal(portion->server, server))
				continue;
			portion->planned = true;
			portion->order_test = nullptr;
			chunk = palloc(sizeof(Chunk));
			*chunk = (Chunk){.transfer = foreach_current_index(transfer),
							 .portion = foreach_current_index(cell)};
			chunks = lappend(chunks, chunk);
			names = lappend(names, portion->relation);
		}
	if (names == NIL)
		return NIL;

	tables = tables_describe(&cutter.site, names);
	cutter.size = chunk_size(copy, tables);
	foreach (cell, chunks)
	{
		const Transfer *owner;
		int64 count;

		cutter.chunk = *(Chunk *) lfirst(cell);
		owner = list_nth(copy->transfers, (int) cutter.chunk.transfer);
		cutter.portion = list_nth(owner->portions, (int) cutter.chunk.portion);
		cutter.table = list_nth(tables, foreach_current_index(cell));
		count = Max(1, (cutter.table->bytes + cutter.size - 1) / cutter.size);

		if (owner->serial || cutter.portion->division == BY_NOTHING)
			cutter_add(&cutter, 1, nullptr);
		else if (cutter.portion->division == BY_BLOCKS)
			cut_by_blocks(&cutter, count);
		else
			cut_by_key(&cutter, count);
	}
	current_site = nullptr;
	return cutter.tasks;
}

/* FROM and WHERE for a chunk's rows. */
char *
chunk_rows_sql(const Copy *copy, const Entry *entry)
{
	const Chunk *chunk = entry->chunk;
	List *terms = NIL;

	if (chunk->low)
		terms =
			lappend(terms,
					psprintf("ctid OPERATOR(pg_catalog.>=) %s::pg_catalog.tid",
							 quote_literal_cstr(chunk->low)));
	if (chunk->high)
		terms =
			lappend(terms,
					psprintf("ctid OPERATOR(pg_catalog.<) %s::pg_catalog.tid",
							 quote_literal_cstr(chunk->high)));
	if (chunk->condition)
		terms = lappend(terms, chunk->condition);
	if (entry->transfer->condition)
		terms = lappend(terms, entry->transfer->condition);
	if (copy->filter)
		terms = lappend(terms, psprintf("(%s\n)", copy->filter));
	return psprintf("FROM %s WHERE %s", entry->portion->from,
					terms ? strings_join(terms, " AND ") : "true");
}
