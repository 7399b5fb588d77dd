/*
 * explain.c
 *		The SQL functions explain and ranges, which change nothing.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "compat.h"
#include "engine/arg.h"
#include "engine/engine.h"
#include "engine/identity.h"
#include "kinds/split/request.h"

constexpr int LISTED_RANGES = 5; /* at each end */

static List *
shards_describe(const List *shards)
{
	List *lines = list_make1("Shards: each is split by itself");
	ListCell *cell;

	foreach (cell, shards)
	{
		Shard *shard = lfirst(cell);

		lines = lappend(lines,
						psprintf("  %s, %s: %s", shard->partition,
								 shard->server
									 ? psprintf("on server %s",
												quote_identifier(shard->server))
									 : "here",
								 shard->statement));
	}
	return lines;
}

static List *
request_describe(const Request *request)
{
	const Recipe *recipe = request->recipe;
	int count = list_length(request->ranges);
	List *lines =
		list_make2(psprintf("Table: %s", recipe->relation),
				   psprintf("Key: %s%s", strings_join(recipe->columns, ", "),
							request->key->indexed
								? ""
								: " (no index, so each task scans the table)"));
	ListCell *cell;

	if (request->key->blocks)
		return list_make3(
			linitial(lines),
			"Key: none, so it is read by ranges of blocks, under one snapshot",
			psprintf("Task: %s",
					 range_statement(recipe,
									 range_make((char *[]){"(0,0)"},
												(char *[]){"(1024,0)"}, 0))));

	lines = lappend(lines, psprintf("Ranges: %d to begin with", count));
	foreach (cell, request->ranges)
	{
		Range *range = lfirst(cell);
		int i = foreach_current_index(cell);

		if (i == LISTED_RANGES && count > 2 * LISTED_RANGES)
			lines = lappend(lines, "  ...");
		if (i < LISTED_RANGES || i >= count - LISTED_RANGES)
			lines = lappend(lines,
							psprintf(range->nulls ? "  %s"
												  : "  %s, about %.0f rows",
									 range_label(recipe, range), range->rows));
	}
	return lappend(lines,
				   psprintf("Task: %s",
							recipe->pieces
								? range_statement(recipe,
												  list_nth(request->ranges,
														   (count - 1) / 2))
								: request->text));
}

PG_FUNCTION_INFO_V1(fanout_explain);
Datum
fanout_explain(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Footprint footprint;
	Job job = {.atomic = true, .session = identity_capture()};
	Request request = {.job = &job, .footprint = &footprint};
	Refusal *refusal;
	List *lines;
	ListCell *cell;

	engine_require();
	footprint_init(&footprint);
	refusal = request_prepare(&request, fcinfo);
	lines = refusal ? list_make1(psprintf("Refused: %s", refusal->cause))
			: request.shards ? shards_describe(request.shards)
							 : request_describe(&request);
	if (refusal && refusal->hint)
		lines = lappend(lines, psprintf("Hint: %s", refusal->hint));

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);
	foreach (cell, lines)
		tuplestore_putvalues(result->setResult, result->setDesc,
							 (Datum[]){CStringGetTextDatum(lfirst(cell))},
							 (bool[]){false});
	return 0;
}

static char *
percent_escape(const char *string)
{
	Datum escaped = DirectFunctionCall3Coll(replace_text, C_COLLATION_OID,
											CStringGetTextDatum(string),
											CStringGetTextDatum("%"),
											CStringGetTextDatum("%%"));

	return TextDatumGetCString(escaped);
}

/* The range's condition, for format() to put an alias into. */
static char *
range_template(const Recipe *recipe, const Range *range)
{
	Recipe escaped = *recipe;
	Range literal = *range;
	List *columns = NIL;

	escaped.operators = percent_escape(recipe->operators);
	escaped.types = NIL;
	literal.low =
		range->low ? palloc(recipe_width(recipe) * sizeof(char *)) : nullptr;
	literal.high =
		range->high ? palloc(recipe_width(recipe) * sizeof(char *)) : nullptr;
	for (int i = 0; i < recipe_width(recipe); i++)
	{
		columns =
			lappend(columns,
					psprintf("%%1$s%s",
							 percent_escape(list_nth(recipe->columns, i))));
		escaped.types =
			lappend(escaped.types, percent_escape(list_nth(recipe->types, i)));
		if (range->low)
			literal.low[i] = percent_escape(range->low[i]);
		if (range->high)
			literal.high[i] = percent_escape(range->high[i]);
	}
	return range_condition(&escaped, &literal, columns);
}

static void
range_put(ReturnSetInfo *result, const Recipe *recipe, const Range *range)
{
	Bound first = range->nulls ? nullptr : range_probe(recipe, range, false, 0);
	Bound last = first ? range_last_key(recipe, range) : nullptr;
	Datum values[] = {Int64GetDatum(tuplestore_tuple_count(result->setResult) +
									1),
					  last ? CStringGetTextDatum(bound_label(recipe, first))
						   : 0,
					  last ? CStringGetTextDatum(bound_label(recipe, last)) : 0,
					  Int64GetDatum((int64) range->rows),
					  CStringGetTextDatum(range_template(recipe, range))};

	tuplestore_putvalues(result->setResult, result->setDesc, values,
						 (bool[]){false, !last, !last, false, false});
}

PG_FUNCTION_INFO_V1(fanout_ranges);
Datum
fanout_ranges(PG_FUNCTION_ARGS)
{
	Request request = {};
	Refusal *refusal;
	List *ranges;

	engine_require();
	current_site = nullptr;
	request_read_sizes(&request, fcinfo, 1);
	request.relation = rel_describe(arg_text(fcinfo, 0, "relation"), false);
	refusal = request_choose_key(&request, false);
	if (!request.recipe)
		refusal_raise(refusal);
	request.recipe->chunk_rows = request.chunk_rows;
	ranges = plan_ranges(request.recipe, request.key);

	InitMaterializedSRF(fcinfo, 0);
	while (ranges != NIL)
	{
		Range *range = linitial(ranges);
		List *pieces = list_make1(range);

		CHECK_FOR_INTERRUPTS();
		ranges = list_delete_first(ranges);
		if (request.chunk_rows > 0 && !range->nulls &&
			is_oversize(range, request.chunk_rows))
			pieces =
				cut_to_size(request.recipe, range, request.chunk_rows, INT_MAX);
		if (list_length(pieces) > 1)
			ranges = list_concat(pieces, ranges);
		else
			range_put((ReturnSetInfo *) fcinfo->resultinfo, request.recipe,
					  linitial(pieces));
	}
	return 0;
}
