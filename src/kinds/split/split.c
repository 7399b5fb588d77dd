/*
 * split.c
 *		The SQL functions split, explain and ranges.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_collation.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "parser/parse_type.h"
#include "parser/parser.h"
#include "utils/builtins.h"

#include "engine/arguments.h"
#include "engine/engine.h"
#include "engine/submit.h"
#include "engine/tokens.h"
#include "kinds/kinds.h"
#include "kinds/split/plan.h"
#include "kinds/split/rewrite.h"
#include "kinds/split/site.h"
#include "kinds/split/syntax.h"

#define LISTED_RANGES 5 /* at each end, by explain */

/* The arguments that split and explain share, and what comes of them. */
typedef struct Request
{
	char *statement;
	const Rel *relation; /* or NULL */
	char *key_text;
	double chunk_rows;
	bool independent;
	Footprint *footprint;

	SplitKey *key;
	Recipe *recipe;
	ArrayType *types; /* of $1 and $2 */
	List *ranges;
} Request;

static void
refusal_raise(const Refusal *refusal)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot split the statement: %s", refusal->cause),
			refusal->hint ? errhint("%s", refusal->hint) : 0);
}

/* From the arguments relation, key and chunk_rows. */
static void
request_read_table(Request *request, FunctionCallInfo fcinfo, int position)
{
	char *relation = arg_text_or_null(fcinfo, position);

	request->key_text = arg_text_or_null(fcinfo, position + 1);
	if (!PG_ARGISNULL(position + 2) &&
		(request->chunk_rows = PG_GETARG_INT32(position + 2)) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("chunk_rows must be greater than zero"));
	request->relation = relation ? rel_describe(relation, false) : NULL;
}

static bool
has_parameters(const char *statement)
{
	int count;
	Token *tokens = tokens_scan(statement, &count);

	for (int i = 0; i < count; i++)
		if (tokens[i].symbol == '$')
			return true;
	return false;
}

/* The relation's best key; with "single", the best of one column. */
static Refusal *
request_choose_key(Request *request, bool single)
{
	List *keys = key_candidates(request->relation, request->key_text);
	ListCell *cell;

	if (keys == NIL && request->key_text)
		refuse_unknown_key(request->relation, request->key_text);
	if (keys == NIL)
		return refuse_keyless(request->relation);

	foreach (cell, keys)
		if (!request->key &&
			(!single ||
			 list_length(((SplitKey *) lfirst(cell))->attributes) == 1))
			request->key = lfirst(cell);
	if (!request->key)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a statement with $1 and $2 needs a key of one column"),
				errhint("Pass one column as \"key\".  It may have repeats."));
	request->recipe = recipe_for_key(request->key);
	return NULL;
}

/* A statement with $1 and $2 is taken as it is. */
static Refusal *
request_prepare_between(Request *request)
{
	Node *statement = parse_sql(request->statement);
	Refusal *refusal;
	Recipe *recipe;
	Bound last;
	Oid types[2];

	if (!request->relation && IsA(statement, UpdateStmt))
		request->relation = rel_of(((UpdateStmt *) statement)->relation);
	else if (!request->relation && IsA(statement, DeleteStmt))
		request->relation = rel_of(((DeleteStmt *) statement)->relation);
	else if (!request->relation)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg(
				"a statement with $1 and $2 needs \"relation\", whose keys they are"));
	if ((refusal = request_choose_key(request, true)) != NULL)
		return refusal;

	recipe = request->recipe;
	if (recipe_has_trait(recipe, 0, TRAIT_NULLABLE) &&
		site_query(
			psprintf("SELECT %s LIMIT 1",
					 range_rows_sql(recipe, &(Range){.nulls = true}, false))))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("key %s has NULLs, which no range from $1 to $2 can hold",
				   (char *) linitial(recipe->columns)));

	types[0] = types[1] =
		typenameTypeId(NULL, typeStringToTypeName(linitial(recipe->types)));
	request->types = arguments_types(types, 2);
	check_statement(request->statement, types, 2, true, request->footprint);
	check_statement(psprintf("SELECT FROM %s", recipe->relation), NULL, 0, true,
					request->footprint);

	/* Rows that the statement itself adds at the end are not for it. */
	last = range_last_key(recipe, &(Range){0});
	recipe->last_key = last ? last[0] : NULL;
	return NULL;
}

/* Without the semicolons around it. */
static char *
sole_statement(const char *script)
{
	List *statements = raw_parser(script, RAW_PARSE_DEFAULT);
	RawStmt *first = linitial(statements);
	const char *start = script + first->stmt_location;

	if (list_length(statements) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("split takes one statement"), errhint(HINT_RANGE_FORM));
	return first->stmt_len > 0 ? pnstrdup(start, first->stmt_len)
							   : pstrdup(start);
}

static Refusal *
request_prepare_rewritten(Request *request)
{
	Analysis analysis = {.independent = request->independent};
	Clauses clauses;
	Refusal *refusal;

	/* Any other statement is refused below, with a better hint than this would give. */
	check_text(request->statement, false);
	analysis.text = sole_statement(request->statement);
	if (clauses_of(parse_sql(analysis.text), &clauses))
		check_statement(request->statement, NULL, 0, true, request->footprint);
	if ((refusal = analyze(&analysis, request->relation, request->key_text)) !=
		NULL)
		return refusal;

	request->key = analysis.key;
	request->recipe = recipe_for_key(analysis.key);
	rewrite(&analysis, request->recipe);
	if (!request->independent)
	{
		request->recipe->written = analysis.written;
		request->recipe->read = analysis.read;
	}
	return NULL;
}

static Refusal *
request_prepare(Request *request, FunctionCallInfo fcinfo)
{
	Refusal *refusal;

	request->statement = arg_text(fcinfo, 0, "statement");
	request->independent = DatumGetBool(arg_required(fcinfo, 4, "independent"));
	request_read_table(request, fcinfo, 1);

	refusal = has_parameters(request->statement)
				  ? request_prepare_between(request)
				  : request_prepare_rewritten(request);
	if (refusal)
		return refusal;

	request->recipe->chunk_rows = request->chunk_rows;
	if (request->recipe->pieces || request->recipe->last_key)
		request->ranges = plan_ranges(request->recipe, request->key);
	return NULL;
}

PG_FUNCTION_INFO_V1(fanout_split);
Datum
fanout_split(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&split_kind, fcinfo, PG_NARGS() - 1);
	Request request = {.footprint = &submission->footprint};
	Refusal *refusal = request_prepare(&request, fcinfo);
	Job *job = &submission->job;
	ListCell *cell;

	if (refusal)
		refusal_raise(refusal);

	job->statement = request.statement;
	job->types = request.types;
	request.recipe->time =
		psprintf(INT64_FORMAT, GetCurrentTransactionStartTimestamp());
	recipe_save(request.recipe, job);

	if (submit_job(submission))
	{
		foreach (cell, request.ranges)
		{
			Task task = {0};

			range_to_task(request.recipe, lfirst(cell), &task);
			submit_task(submission, &task);
		}
		submit_end(submission);
	}
	PG_RETURN_INT64(job->id);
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
								: request->statement));
}

PG_FUNCTION_INFO_V1(fanout_explain);
Datum
fanout_explain(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Footprint footprint;
	Request request = {.footprint = &footprint};
	Refusal *refusal;
	List *lines;
	ListCell *cell;

	engine_require();
	footprint_init(&footprint);
	refusal = request_prepare(&request, fcinfo);
	lines = refusal ? list_make1(psprintf("Refused: %s", refusal->cause))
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
		range->low ? palloc(recipe_width(recipe) * sizeof(char *)) : NULL;
	literal.high =
		range->high ? palloc(recipe_width(recipe) * sizeof(char *)) : NULL;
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
	Bound first = range->nulls ? NULL : range_probe(recipe, range, false, 0);
	Bound last = first ? range_last_key(recipe, range) : NULL;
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
	Request request = {0};
	Refusal *refusal;
	List *ranges;

	engine_require();
	arg_required(fcinfo, 0, "relation");
	request_read_table(&request, fcinfo, 0);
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
