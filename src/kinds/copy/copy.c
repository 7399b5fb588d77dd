/*
 * copy.c
 *		The SQL functions copy and copy_tables.
 *
 * They look at both sides and refuse what could not work, but change neither:
 * that is left to the job's one first task, its director.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/varlena.h"

#include "engine/arg.h"
#include "engine/arguments.h"
#include "engine/away.h"
#include "engine/tokens.h"
#include "kinds/copy/target.h"
#include "kinds/kinds.h"

constexpr int MAX_TABLES = 10000;

/* Of the target's name, in that of the table that is loaded for it */
constexpr int STAGING_PREFIX_BYTES = 30;

typedef struct Request
{
	Submission *submission;
	Copy copy;
	char *target_server;
	List *sources; /* as the user wrote them */
	char *target;  /* or else */
	char *schema;
	List *columns; /* quoted; NIL: all */
} Request;

static List *
arg_strings(FunctionCallInfo fcinfo, int position, const char *name, int most)
{
	ArrayType *array = arg_list(fcinfo, position, name);

	if (array_count(array) == 0 || array_count(array) > most)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must have from 1 to %d names", name, most));
	return strings_from_array(array);
}

/* Both functions have the servers and the mode in the same places. */
static Request
request_begin(FunctionCallInfo fcinfo)
{
	Request request = {.submission =
						   submit_begin(&copy_kind, fcinfo, PG_NARGS() - 1)};
	int size_position = PG_NARGS() - 5;
	Copy *copy = &request.copy;

	copy->mode = arg_text(fcinfo, 4, "mode");
	if (!copy_mode_is(copy, "new") && !copy_mode_is(copy, "append") &&
		!copy_mode_is(copy, "replace"))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("mode must be 'new', 'append' or 'replace', not \"%s\"",
					   copy->mode));
	if (!PG_ARGISNULL(size_position) &&
		(copy->chunk_bytes = PG_GETARG_INT64(size_position)) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("chunk_bytes must be greater than zero"));
	copy->chunk_bytes = Min(copy->chunk_bytes, PG_INT64_MAX / 2);
	copy->consistent = true;
	copy->server = arg_server(fcinfo, 2, OLDEST_SOURCE);
	request.target_server = arg_server(fcinfo, 3, OLDEST_SERVER);
	return request;
}

/* It goes into our SQL between parentheses, and must stay there. */
static void
filter_check(const char *filter)
{
	int count;
	const Token *tokens = tokens_scan(filter, &count);

	for (int i = 0; i < count; i++)
		if (tokens[i].depth < 0 || tokens[i].symbol == '$' ||
			(tokens[i].symbol == ';' &&
			 (i < count - 1 || i == 0 || tokens[i].depth > 0)))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("filter must be one condition, as after WHERE"));
}

static void
source_require_column(const Draft *draft, const List *columns, const char *name)
{
	if (!column_named(columns, name))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column %s of %s does not exist", name,
					   draft->source->name));
}

static Draft *
draft_make(const Request *request, const TableInfo *source, List *columns)
{
	Draft *draft = palloc0(sizeof(Draft));
	ListCell *cell;

	if (!strchr("rpvmf", source->kind))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("source %s is not a table or view", source->name));
	if (source->persistence == RELPERSISTENCE_TEMP)
		check_refuse_temporary("table", source->relname);

	draft->source = source;
	draft->transfer = palloc0(sizeof(Transfer));
	draft->transfer->source = source->name;
	draft->transfer->server = request->target_server;
	draft->transfer->target =
		request->target
			? request->target
			: quote_qualified_identifier(request->schema, source->relname);

	foreach (cell, request->copy.key ? key_read_names(request->copy.key) : NIL)
		source_require_column(draft, columns, quote_identifier(lfirst(cell)));

	draft->columns = request->columns ? NIL : columns;
	foreach (cell, request->columns)
	{
		source_require_column(draft, columns, lfirst(cell));
		if (column_named(draft->columns, lfirst(cell)))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
					errmsg("column %s is listed more than once",
						   (char *) lfirst(cell)));
		draft->columns =
			lappend(draft->columns, column_named(columns, lfirst(cell)));
	}
	return draft;
}

/* What a chunk will select shows missing privileges, and a filter that cannot work. */
static void
request_try_sources(Request *request)
{
	const Copy *copy = &request->copy;
	Footprint *footprint = &request->submission->footprint;
	List *trials = NIL;
	ListCell *cell;

	foreach (cell, copy->transfers)
	{
		Transfer *transfer = lfirst(cell);
		Entry whole = {.transfer = transfer,
					   .chunk = &(Chunk){},
					   .portion = transfer->portions
									  ? linitial(transfer->portions)
									  : nullptr};
		char *sql;

		footprint_add(footprint,
					  psprintf("%s %s %s %s %s %s",
							   copy->server ? copy->server : "",
							   transfer->source,
							   transfer->server ? transfer->server : "",
							   transfer->target, copy->mode,
							   strings_join(transfer->columns, ",")),
					  NIL);
		if (!whole.portion ||
			(transfer->families && whole.portion->server &&
			 !site_is_up(&(Site){.server = whole.portion->server})))
			continue;
		sql = psprintf("SELECT %s %s",
					   strings_join(whole.portion->server ? transfer->outputs
														  : transfer->inputs,
									", "),
					   chunk_rows_sql(copy, &whole));
		if (!whole.portion->server)
		{
			Footprint ignored;

			footprint_init(&ignored);
			check_statement(sql, nullptr, 0, true, &ignored);
		}
		if (string_equal(whole.portion->server, copy->server))
			trials = lappend(trials, psprintf("EXPLAIN %s", sql));
		else
			site_query(&(Site){.server = whole.portion->server},
					   psprintf("EXPLAIN %s", sql));
	}
	footprint_add(footprint, copy->filter ? copy->filter : "", NIL);
	if (trials)
		site_query(&(Site){.server = copy->server},
				   strings_join(trials, ";\n"));
}

static char *
staging_name(const Transfer *transfer, const Job *job, int position)
{
	int length = (int) strlen(transfer->name);
	int kept = pg_mbcliplen(transfer->name, length, STAGING_PREFIX_BYTES);

	return psprintf("%s.%s", transfer->schema,
					quote_identifier(
						psprintf("%.*s%s_fanout_" INT64_FORMAT, kept,
								 transfer->name,
								 kept < length ? psprintf("_%d", position) : "",
								 job->id)));
}

/* Returns false if a job that exists takes its place. */
static bool
copy_submit(Submission *submission, Copy *copy)
{
	Job *job = &submission->job;
	ListCell *cell;

	/* A task must see what has happened since the snapshot that it reads under. */
	job->session = DatumGetArrayTypeP(DirectFunctionCall2(
		array_cat, PointerGetDatum(job->session),
		PointerGetDatum(arguments_from_strings(
			(const char *[]){"default_transaction_isolation=read committed"},
			1))));
	away_enlist(job);
	submission->repeatable = !copy_mode_is(copy, "append");
	if (!submit_job(submission))
		return false;

	foreach (cell, copy->transfers)
	{
		Transfer *transfer = lfirst(cell);

		if (transfer->definition)
			transfer->staging =
				staging_name(transfer, job, foreach_current_index(cell));
	}
	copy_write(copy, job);
	submit_task(submission, &(Task){.label = "copy"});
	submit_end(submission);
	return true;
}

static List *
drafts_expand(const Copy *copy, List *drafts)
{
	List *expanded = NIL;
	ListCell *cell;

	foreach (cell, drafts)
	{
		Draft *draft = lfirst(cell);

		expanded = draft->target && draft->target->has_foreign
					   ? list_concat(expanded, shards_expand(copy, draft))
					   : lappend(expanded, draft);
	}
	return expanded;
}

static int64
request_submit(Request *request)
{
	Submission *submission = request->submission;
	Copy *copy = &request->copy;
	Site source = {.server = copy->server};
	Site target = target_site(request->target_server);
	List *oids = tables_resolve(&source, request->sources, false);
	List *tables = tables_describe(&source, oids);
	List *columns = columns_describe(&source, oids);
	List *drafts = NIL;
	ListCell *cell;

	for (int i = 0; i < list_length(tables); i++)
		drafts = lappend(drafts, draft_make(request, list_nth(tables, i),
											list_nth(columns, i)));
	targets_fit(copy, &target, drafts);
	indexes_plan(&source, drafts);

	foreach (cell, drafts_expand(copy, drafts))
	{
		Draft *draft = lfirst(cell);

		copy->transfers = lappend(copy->transfers, draft->transfer);
		submission->footprint.unlogged |=
			draft->target && draft->traits->unlogged;
	}
	sources_divide(copy);
	shards_require_steady(copy);
	request_try_sources(request);
	foreach (cell, copy_target_servers(copy))
		if (lfirst(cell))
			marks_table(remote_connect(lfirst(cell), target.line));

	submission->job.server = request->target_server;
	submission->job.statement =
		psprintf("%s -> %s", strings_join(request->sources, ", "),
				 request->target ? request->target : request->schema);
	if (!copy_submit(submission, copy))
		return submission->job.id;

	/* Only now, since a repeat has a better explanation. */
	foreach (cell, copy_target_servers(copy))
	{
		target.server = lfirst(cell);
		if (copy_mode_is(copy, "new"))
			targets_require_empty(&target,
								  copy_transfers_to(copy, target.server));
		stagings_require_free(&target, copy_transfers_to(copy, target.server));
	}
	return submission->job.id;
}

PG_FUNCTION_INFO_V1(fanout_copy);
Datum
fanout_copy(PG_FUNCTION_ARGS)
{
	Request request = request_begin(fcinfo);
	ListCell *cell;

	request.sources = list_make1(arg_text(fcinfo, 0, "source"));
	request.target = arg_text(fcinfo, 1, "target");
	if ((request.copy.filter = arg_text_or_null(fcinfo, 5)) != nullptr)
		filter_check(request.copy.filter);
	foreach (cell, PG_ARGISNULL(6) ? NIL
								   : arg_strings(fcinfo, 6, "columns",
												 MaxHeapAttributeNumber))
		request.columns =
			lappend(request.columns, pstrdup(quote_identifier(lfirst(cell))));
	request.copy.key = arg_text_or_null(fcinfo, 7);
	request.copy.consistent =
		DatumGetBool(arg_required(fcinfo, 8, "consistent"));
	PG_RETURN_INT64(request_submit(&request));
}

PG_FUNCTION_INFO_V1(fanout_copy_tables);
Datum
fanout_copy_tables(PG_FUNCTION_ARGS)
{
	Request request = request_begin(fcinfo);
	List *names = textToQualifiedNameList(
		cstring_to_text(arg_text(fcinfo, 1, "target_schema")));

	if (list_length(names) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("target_schema must be one name"));
	request.schema = strVal(linitial(names));
	request.sources = arg_strings(fcinfo, 0, "sources", MAX_TABLES);
	PG_RETURN_INT64(request_submit(&request));
}

/*
 * For split: an INSERT that reads one table by blocks, under the recipe's
 * condition.  Its chunks are appended as a copy's are.
 */
void
copy_submit_statement(Submission *submission, Recipe *recipe,
					  const char *source, const char *target, int64 chunk_bytes,
					  bool irreversible)
{
	Transfer *transfer = palloc(sizeof(Transfer));
	Copy copy = {.server = submission->job.server,
				 .mode = "append",
				 .consistent = true,
				 .chunk_bytes = chunk_bytes,
				 .transfers = list_make1(transfer),
				 .recipes = list_make1(recipe)};

	*transfer = (Transfer){.source = pstrdup(source),
						   .server = copy.server,
						   .target = pstrdup(target),
						   .complex = true,
						   .irreversible = irreversible};
	sources_divide(&copy);
	copy_submit(submission, &copy);
}
