/*
 * request.c
 *		From the arguments of split to a recipe and its first ranges.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "parser/parse_type.h"
#include "parser/parser.h"

#include "compat.h"
#include "engine/arg.h"
#include "engine/away.h"
#include "engine/statement.h"
#include "engine/tokens.h"
#include "kinds/split/request.h"
#include "kinds/split/rewrite.h"
#include "ranges/syntax.h"

/* From the arguments key and chunk_rows. */
void
request_read_sizes(Request *request, FunctionCallInfo fcinfo, int position)
{
	request->key_text = arg_text_or_null(fcinfo, position);
	if (!PG_ARGISNULL(position + 1) &&
		(request->chunk_rows = PG_GETARG_INT32(position + 1)) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("chunk_rows must be greater than zero"));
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

static char *
without_parameters(const char *statement)
{
	int count;
	Token *tokens = tokens_scan(statement, &count);
	StringInfoData text;
	const char *rest = statement;

	initStringInfo(&text);
	for (int i = 0; i < count; i++)
		if (tokens[i].symbol == '$')
		{
			const char *digits = statement + tokens[i].offset + 1;

			appendStringInfo(&text, "%.*s NULL ", (int) (digits - 1 - rest),
							 rest);
			rest = digits + strspn(digits, "0123456789");
		}
	return psprintf("%s%s", text.data, rest);
}

/* The relation's best key; with "single", the best of one column. */
Refusal *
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
	return nullptr;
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
	if ((refusal = request_choose_key(request, true)) != nullptr)
		return refusal;

	recipe = request->recipe;
	if (recipe_has_trait(recipe, 0, TRAIT_NULLABLE) &&
		site_query(current_site,
				   psprintf("SELECT %s LIMIT 1",
							range_rows_sql(recipe, &(Range){.nulls = true},
										   false))))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("key %s has NULLs, which no range from $1 to $2 can hold",
				   (char *) linitial(recipe->columns)));

	/* Another server's type may be unknown here, and is then left to it. */
	types[0] = types[1] =
		LookupTypeNameOid(nullptr,
						  typeStringToTypeName(linitial(recipe->types),
											   nullptr),
						  current_site->server != nullptr);
	request->job->types =
		construct_array((Datum[]){types[0], types[1]}, 2, REGTYPEOID,
						sizeof(Oid), true, TYPALIGN_INT);
	job_check_statement(request->job, request->statement, request->footprint);
	job_check_statement(request->job,
						psprintf("SELECT FROM %s", recipe->relation),
						request->footprint);
	recipe->text = current_site->server ? request->text : nullptr;

	/* Rows that the statement itself adds at the end are not for it. */
	last = range_last_key(recipe, &(Range){});
	recipe->last_key = last ? last[0] : nullptr;
	return nullptr;
}

static char *
sole_statement(const char *script)
{
	List *statements = raw_parser(script, RAW_PARSE_DEFAULT);

	if (list_length(statements) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("split takes one statement"), errhint(HINT_RANGE_FORM));
	return statement_text(script, linitial(statements));
}

static Refusal *
request_prepare_rewritten(Request *request)
{
	Analysis analysis = {.independent = request->independent};
	Clauses clauses;
	Refusal *refusal;

	/* Any other statement is refused below, with a better hint than the check would give. */
	analysis.text = sole_statement(request->text);
	if (clauses_of(parse_sql(analysis.text), &clauses))
		job_check_statement(request->job, request->statement,
							request->footprint);
	if ((refusal = analyze(&analysis, request->relation, request->key_text)) !=
		nullptr)
		return refusal;

	if (current_site->server && !request->independent &&
		(refusal = check_hidden(&analysis, &request->irreversible)) != nullptr)
		return refusal;

	request->key = analysis.key;
	request->recipe = recipe_for_key(analysis.key);
	rewrite(&analysis, request->recipe);
	request->recipe->alone = list_length(analysis.survey->references) ==
							 1 + !analysis.path->table->writer;
	if (analysis.key->blocks)
	{
		InsertStmt *insert = castNode(InsertStmt, analysis.survey->statement);

		request->target =
			rel_table(survey_reference(analysis.survey, insert->relation)->rel);
		request->irreversible |=
			insert->onConflictClause || request->independent;
	}
	if (!request->independent)
	{
		request->recipe->written = analysis.written;
		request->recipe->read = analysis.read;
	}
	return nullptr;
}

/* On the job's server.  "relation" may be NULL. */
static Refusal *
request_analyze(Request *request, const char *relation)
{
	static Site site;
	Refusal *refusal = nullptr;

	site = (Site){.server = request->job->server,
				  .session = request->job->session};
	current_site = &site;
	request->text = request->statement;
	request->relation = relation ? rel_describe(relation, false) : nullptr;
	if (site.server)
		refusal =
			clock_fix(&request->text, GetCurrentTransactionStartTimestamp());
	if (!refusal)
		refusal = has_parameters(request->statement)
					  ? request_prepare_between(request)
					  : request_prepare_rewritten(request);
	if (!refusal)
		request->recipe->chunk_rows = request->chunk_rows;
	return refusal;
}

/* What a shard would refuse should show now, unless the shard is down. */
static Refusal *
request_try_shards(const Request *request)
{
	Refusal *refusal = nullptr;
	ListCell *cell;

	/* The shards will not ask whether the role may do this to the table here. */
	site_query(nullptr,
			   psprintf("EXPLAIN %s", without_parameters(request->statement)));

	foreach (cell, request->shards)
	{
		Shard *shard = lfirst(cell);
		Job job = {.server = shard->server,
				   .session = request->job->session,
				   .atomic = true};
		Request trial = *request;

		trial.job = &job;
		trial.statement = shard->statement;
		footprint_add(request->footprint, shard->partition, NIL);
		trial.footprint = palloc(sizeof(Footprint));
		footprint_init(trial.footprint);
		if (!refusal &&
			(!shard->server || site_is_up(&(Site){.server = shard->server})))
			refusal = request_analyze(&trial, nullptr);
	}
	footprint_add(request->footprint, request->statement, NIL);
	return refusal;
}

Refusal *
request_prepare(Request *request, FunctionCallInfo fcinfo)
{
	Refusal *refusal;

	request->statement = arg_text(fcinfo, 0, "statement");
	request->independent = DatumGetBool(arg_required(fcinfo, 4, "independent"));
	request->job->server = arg_server(fcinfo, 5, OLDEST_SERVER);
	request_read_sizes(request, fcinfo, 2);

	current_site = nullptr;
	check_text(request->statement, false, request->job->server);
	if (!request->job->server &&
		list_length(raw_parser(request->statement, RAW_PARSE_DEFAULT)) == 1 &&
		(refusal = shards_of(request->statement, arg_text_or_null(fcinfo, 1),
							 &request->shards)) != nullptr)
		return refusal;
	if (request->shards)
		return request_try_shards(request);
	if ((refusal = request_analyze(request, arg_text_or_null(fcinfo, 1))) !=
		nullptr)
		return refusal;

	if (!request->key->blocks &&
		(request->recipe->pieces || request->recipe->last_key))
		request->ranges = plan_ranges(request->recipe, request->key);
	return nullptr;
}
