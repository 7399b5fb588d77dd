/*
 * plan.c
 *		Dividing a table into its first ranges.
 *
 * Bounds come from a sample of blocks, whose size is limited, so a huge table takes
 * no longer to plan than a large one.  The ranges need only be about right: workers
 * cut those that turn out too large.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

#include "engine/engine.h"
#include "engine/site.h"
#include "ranges/plan.h"

/* In the planner's units, each about ten microseconds */
constexpr double ROW_WRITE_COST = 0.5; /* which it does not count */
constexpr int RANGE_COST = 30000;
constexpr int FIRST_RANGE_COST = 16;
constexpr int NEGLIGIBLE_COST = 1000;

/* Of all tasks together, as a part of the statement's own cost */
constexpr double MAX_OVERHEAD = 0.25;

constexpr double RANGE_BYTES = 64.0 * 1024 * 1024;
constexpr int MAX_RANGES = 256;
constexpr int MAX_MARKS = 64; /* of a range */

constexpr int MIN_SAMPLE_BLOCKS = 256;
constexpr int MAX_SAMPLE_BLOCKS = 2048;
constexpr int SAMPLE_BLOCKS_PER_RANGE = 16;
constexpr int SAMPLE_ROWS_PER_BLOCK = 8;
constexpr int MAX_QUANTILES = 2048;

typedef struct Sample
{
	List *keys;		/* distinct Bounds, in order */
	double *before; /* for each, the rows of the table below it */
	double rows;	/* with no NULL in their key */
} Sample;

typedef struct Estimate
{
	double cost;
	double rows;
} Estimate;

static double
plan_number(Datum plan, const char *path)
{
	Datum empty = DirectFunctionCall1(jsonb_in, CStringGetDatum("{}"));
	Datum found =
		DirectFunctionCall4(jsonb_path_query_array, plan,
							DirectFunctionCall1(jsonpath_in,
												CStringGetDatum(path)),
							empty, BoolGetDatum(true));

	/* "[]" gives 0. */
	return strtod(DatumGetCString(DirectFunctionCall1(jsonb_out, found)) + 1,
				  nullptr);
}

/* The rows that a statement reads or writes, and what the planner thinks it costs. */
static Estimate
estimate(const char *sql, bool writes)
{
	Datum plan =
		DirectFunctionCall1(jsonb_in,
							CStringGetDatum(
								site_value(current_site,
										   psprintf("EXPLAIN (FORMAT JSON) %s",
													sql))));

	return (Estimate){
		plan_number(plan, "$[0].Plan.\"Total Cost\""),
		plan_number(
			plan,
			writes
				? "$[0].Plan.Plans ? (@.\"Parent Relationship\" == \"Outer\").\"Plan Rows\""
				: "$[0].Plan.\"Plan Rows\"")};
}

/* Takes so much of the blocks, and of those blocks' rows. */
static Sample
sample_take(const Recipe *recipe, double of_blocks, double of_rows,
			int quantiles)
{
	int width = recipe_width(recipe);
	char *columns = strings_join(recipe->columns, ", ");
	List *names = NIL;
	Sample sample = {};
	List *rows;

	for (int i = 0; i < width; i++)
		names = lappend(names, psprintf("k%d", i));

	/* Of equal keys, the first has its rank for a row number. */
	rows = site_query(
		current_site,
		psprintf(
			"SELECT DISTINCT ON (r) %s, r, total FROM ("
			"  SELECT %s, pg_catalog.rank() OVER w, pg_catalog.row_number() OVER w, pg_catalog.count(*) OVER ()"
			"  FROM %s %s WHERE %s AND pg_catalog.random() OPERATOR(pg_catalog.<) %g::pg_catalog.float8"
			"  WINDOW w AS (ORDER BY %s)) s (%s, r, n, total) "
			"WHERE pg_catalog.int8lt(pg_catalog.int8mod(pg_catalog.int8mul(pg_catalog.int8mi(n, 1), %d), total), %d) ORDER BY r",
			strings_join(names, ", "), columns, recipe->relation,
			of_blocks < 1 ? psprintf("TABLESAMPLE pg_catalog.system (%g)",
									 100 * of_blocks)
						  : "",
			range_condition(recipe, &(Range){}, recipe->columns), of_rows,
			columns, strings_join(names, ", "), quantiles, quantiles));

	sample.before = palloc(list_length(rows) * sizeof(double));
	for (int i = 0; i < list_length(rows); i++)
	{
		char **row = list_nth(rows, i);

		sample.keys = lappend(sample.keys, row);
		sample.before[i] =
			(strtod(row[width], nullptr) - 1) / of_blocks / of_rows;
		sample.rows = strtod(row[width + 1], nullptr) / of_blocks / of_rows;
	}
	return sample;
}

/* The same columns of the table under a simple view, if they may be read there. */
static const Recipe *
recipe_to_sample(const Recipe *recipe, const SplitKey *key)
{
	SplitKey base = {.rel = rel_table(key->rel)};
	ListCell *cell;

	foreach (cell, key->attributes)
		base.attributes =
			lappend(base.attributes,
					unconstify(Attribute *,
							   attribute_in_table(key->rel, lfirst(cell))));

	if (base.rel->query || base.rel->kind == RELKIND_FOREIGN_TABLE ||
		list_member_ptr(base.attributes, nullptr))
		return nullptr;
	if (base.rel == key->rel)
		return recipe;
	if (!site_catalog(
			current_site,
			"SELECT FROM pg_class WHERE oid = %u AND has_table_privilege(oid, 'SELECT') "
			"AND has_schema_privilege(relnamespace, 'USAGE')",
			base.rel->oid))
		return nullptr;
	return recipe_for_key(&base);
}

/*
 * Keys in one block are often neighbours, so a sample tells no more than one bound
 * for each block.  Blocks may be empty, too: then it takes a larger one.
 */
static Sample
sample_table(const Recipe *recipe, const SplitKey *key, double rows, int ranges)
{
	const Recipe *sampled = recipe_to_sample(recipe, key);
	double all = Max(1, rel_table(key->rel)->blocks);
	double blocks =
		Min(Max(ranges * SAMPLE_BLOCKS_PER_RANGE, MIN_SAMPLE_BLOCKS),
			MAX_SAMPLE_BLOCKS);
	int quantiles = (int) blocks;
	double of_rows = Min(1, SAMPLE_ROWS_PER_BLOCK * all / Max(1, rows));

	if (!sampled)
		return sample_take(recipe, 1,
						   Min(1, MAX_QUANTILES * SAMPLE_ROWS_PER_BLOCK * 16 /
									  Max(1, rows)),
						   MAX_QUANTILES);

	while (blocks < all)
	{
		Sample sample = sample_take(sampled, blocks / all, of_rows, quantiles);

		if (list_length(sample.keys) >= quantiles / 8 ||
			sample.rows * blocks / all * of_rows >= quantiles)
			return sample;
		blocks *= 8;
		of_rows = Min(1, of_rows * 8);
	}
	return sample_take(sampled, 1, 1, MAX_QUANTILES);
}

static List *
marks_thin(List *marks)
{
	int stride = list_length(marks) / MAX_MARKS + 1;
	List *kept = NIL;

	for (int i = stride - 1; i < list_length(marks); i += stride)
		kept = lappend(kept, list_nth(marks, i));
	return kept;
}

/* Ranges of about so many rows each. */
static List *
sample_divide(const Sample *sample, double size)
{
	Range *range = range_make(nullptr, nullptr, 0);
	List *ranges = list_make1(range);
	double start = 0;

	for (int i = 1; i < list_length(sample->keys); i++)
	{
		Bound key = list_nth(sample->keys, i);

		if (sample->before[i] < size * (floor(start / size + 0.5) + 1) - 0.5)
		{
			range->marks = lappend(range->marks, key);
			continue;
		}
		*range = (Range){range->low, key, false, sample->before[i] - start,
						 marks_thin(range->marks)};
		start = sample->before[i];
		range = range_make(key, nullptr, 0);
		ranges = lappend(ranges, range);
	}
	range->rows = sample->rows - start;
	range->marks = marks_thin(range->marks);
	return ranges;
}

/*
 * What a task in the middle of the table, with that part of the rows, costs beyond its
 * share: a scan for want of an index, another table to hash, a subquery to run.
 */
static double
plan_overhead(const Recipe *recipe, const Sample *sample, const Estimate *whole,
			  double part)
{
	int count = list_length(sample->keys);
	int low = (int) (count * (1 - part) / 2);
	int high = Min(low + (int) (count * part), count - 1);
	Range *range;

	if (count == 0 || !recipe->pieces)
		return 0;
	range = range_make(list_nth(sample->keys, low),
					   list_nth(sample->keys, high), 0);
	return Max(0, estimate(range_statement(recipe, range), true).cost -
					  part * whole->cost - NEGLIGIBLE_COST);
}

/* Chooses the recipe's sizes.  Returns how many of the ranges are worth having. */
static double
plan_sizes(Recipe *recipe, const Sample *sample, const Estimate *whole,
		   double count)
{
	double cost = Max(1, whole->cost + ROW_WRITE_COST * whole->rows);
	double overhead = plan_overhead(recipe, sample, whole, 1 / count);
	double least = Min(2 * plan_overhead(recipe, sample, whole, 0) / cost,
					   1.0 / engine_cores());

	recipe->least_rows = Max(1, sample->rows * least);
	recipe->first_rows = Max(1, sample->rows * FIRST_RANGE_COST / cost);
	recipe->prefers_large = overhead * count > MAX_OVERHEAD * cost;
	if (!recipe->prefers_large)
		return count;

	/* Feeling the way with small tasks would cost more than it could save. */
	recipe->first_rows =
		Max(1, sample->rows * Min(overhead, RANGE_COST) / cost);
	return Max(engine_cores(), MAX_OVERHEAD * cost / overhead);
}

static List *
ranges_add_nulls(const Recipe *recipe, List *ranges)
{
	for (int i = 0; i < recipe_width(recipe) && !recipe->last_key; i++)
		if (recipe_has_trait(recipe, i, TRAIT_NULLABLE))
		{
			ranges = lappend(ranges, range_make(nullptr, nullptr, 0));
			((Range *) llast(ranges))->nulls = true;
			break;
		}
	return ranges;
}

/* Sets the recipe's sizes too. */
List *
plan_ranges(Recipe *recipe, const SplitKey *key)
{
	const Rel *rel = rel_table(key->rel);
	Estimate table =
		estimate(psprintf("SELECT FROM %s", recipe->relation), false);
	Estimate whole = recipe->pieces
						 ? estimate(range_statement(recipe, &(Range){}), true)
						 : table;
	double count = 2 * engine_cores();
	double size = recipe->chunk_rows;
	Sample sample;
	List *ranges;

	if (size > 0)
		count = table.rows / size;
	else if (key->indexed)
		count = Max(count,
					Max((whole.cost + ROW_WRITE_COST * whole.rows) / RANGE_COST,
						(rel->bytes - rel->blocks * BLCKSZ) / RANGE_BYTES));
	count = Min(count, MAX_RANGES);
	sample = sample_table(recipe, key, table.rows, (int) count);

	if (size == 0 && key->indexed)
		count = plan_sizes(recipe, &sample, &whole, count);
	else if (size == 0)
		recipe->least_rows = Max(1, sample.rows / count);
	if (size == 0)
		size = Max(recipe->least_rows, sample.rows / count);
	recipe->table_rows = sample.rows;
	ranges = sample_divide(&sample, size);

	/* If the condition does not fit the statement, that should show now. */
	if (recipe->pieces)
		estimate(range_statement(recipe, linitial(ranges)), true);

	return ranges_add_nulls(recipe, ranges);
}

/* About so many ranges of equal size, which will not be cut again. */
List *
plan_evenly(const Recipe *recipe, const SplitKey *key, int count)
{
	Estimate table =
		estimate(psprintf("SELECT FROM %s", recipe->relation), false);
	Sample sample = sample_table(recipe, key, table.rows, count);

	return ranges_add_nulls(recipe, sample_divide(&sample,
												  Max(1, sample.rows / count)));
}

/* For ranges of blocks: how much of the table makes a task. */
int64
plan_chunk_bytes(const Recipe *recipe, const SplitKey *key)
{
	double rows =
		estimate(psprintf("SELECT FROM %s", recipe->relation), false).rows;
	double cost = estimate(range_statement(recipe, &(Range){}), true).cost;
	double count = recipe->chunk_rows > 0
					   ? rows / recipe->chunk_rows
					   : Min(Max(4 * engine_cores(),
								 (cost + ROW_WRITE_COST * rows) / RANGE_COST),
							 MAX_RANGES);

	return (int64) Max(1, key->rel->blocks * BLCKSZ / Max(1, count));
}
