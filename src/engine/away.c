/*
 * away.c
 *		Running a task's SQL on another server.
 *
 * An atomic task takes two round trips: its mark and its statements, and then the
 * commit.  The commit is not sent along with them, since it would then happen even
 * after a cancel.  The task's row here is deleted as ever, but only the mark says
 * whether the work is done.
 */
#include "postgres.h"

#include "access/transam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "pgstat.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/uuid.h"

#include "engine/arguments.h"
#include "engine/away.h"
#include "engine/continuity.h"
#include "engine/guard.h"
#include "engine/identity.h"
#include "engine/statement.h"
#include "engine/stop.h"
#include "engine/tokens.h"
#include "engine/transaction.h"

#define CLEARING_BATCH 20000
/* Those that the transaction has written to, by whatever means */
#define UNSAFE_TABLES                                                                                                                \
	"SELECT relation::pg_catalog.regclass FROM pg_catalog.pg_locks JOIN pg_catalog.pg_class c ON pg_catalog.oideq(c.oid, relation) " \
	"WHERE pg_catalog.int4eq(pid, pg_catalog.pg_backend_pid()) AND pg_catalog.texteq(mode, 'RowExclusiveLock')"                      \
	"  AND (pg_catalog.chareq(relkind, 'f') OR pg_catalog.chareq(relkind, 'r') AND pg_catalog.chareq(relpersistence, 'u'))"

/* One statement of a script. */
typedef struct Command
{
	Node *node;
	char *text;
	Parameters parameters;
} Command;

/* A server's name, or NULL.  Connects, so that what is wrong with it shows now. */
char *
arg_server(FunctionCallInfo fcinfo, int position, int oldest)
{
	Site site = {0};

	if (PG_ARGISNULL(position))
		return NULL;
	site.server = NameStr(*PG_GETARG_NAME(position));
	if (site_version(&site) < oldest)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("server \"%s\" is older than PostgreSQL %d", site.server,
					   oldest / 10000));
	return pstrdup(site.server);
}

/* For a job that will reach beyond our tables, once its server is set. */
void
away_enlist(Job *job)
{
	if (job->uuid)
		return;
	job->uuid = DatumGetCString(
		DirectFunctionCall1(uuid_out, OidFunctionCall0(F_GEN_RANDOM_UUID)));
	job->stamp = continuity_stamp(job);
}

static bool
uses_parameter(const char *text, int number)
{
	int count;
	const Token *tokens = tokens_scan(text, &count);

	for (int i = 0; i < count; i++)
		if (tokens[i].symbol == '$' &&
			strtol(text + tokens[i].offset + 1, NULL, 10) == number)
			return true;
	return false;
}

/* Only built-in types have the same OID there.  Others are left to its parser. */
static Parameters
command_parameters(const char *text, const Call *call)
{
	Oid *types = palloc(call->nparams * sizeof(Oid));

	for (int i = 0; i < call->nparams; i++)
	{
		types[i] = call->types[i] ? getBaseType(call->types[i]) : InvalidOid;
		if (types[i] == InvalidOid || types[i] >= FirstGenbkiObjectId)
			types[i] = uses_parameter(text, i + 1) ? InvalidOid : TEXTOID;
	}
	return (Parameters){call->nparams, types,
						(const char *const *) call->values};
}

static List *
commands_of(const Call *call)
{
	List *commands = NIL;
	ListCell *cell;

	foreach (cell, raw_parser(call->text, RAW_PARSE_DEFAULT))
	{
		RawStmt *raw = lfirst(cell);

		Command *command = palloc(sizeof(Command));

		statement_require_runnable(raw->stmt, call->atomic);
		if (IsA(raw->stmt, CopyStmt) && !((CopyStmt *) raw->stmt)->filename)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a task on another server cannot COPY TO STDOUT"));

		command->node = raw->stmt;
		command->text = statement_text(call->text, raw);
		command->parameters = command_parameters(command->text, call);
		commands = lappend(commands, command);
	}
	return commands;
}

static RangeVar *
command_target(const Command *command)
{
	switch (nodeTag(command->node))
	{
		case T_InsertStmt:
			return ((InsertStmt *) command->node)->relation;
		case T_UpdateStmt:
			return ((UpdateStmt *) command->node)->relation;
		case T_DeleteStmt:
			return ((DeleteStmt *) command->node)->relation;
		case T_MergeStmt:
			return ((MergeStmt *) command->node)->relation;
		default:
			return NULL;
	}
}

/* A mark cannot vouch for these, and there we cannot watch for their loss. */
static void
refuse_unsafe(const char *server, const char *table)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg(
			"an atomic task cannot write to unlogged or foreign table %s on server \"%s\"",
			table, server),
		errdetail("A crash could part the write from the task's done mark."),
		errhint("Submit the job with atomic => false."));
}

static void
target_check(const Site *site, const RangeVar *target)
{
	char *name =
		quote_qualified_identifier(target->schemaname, target->relname);
	char *oid =
		site_value(site,
				   psprintf("SELECT pg_catalog.to_regclass(%s)::pg_catalog.oid",
							quote_literal_cstr(name)));

	if (oid &&
		site_catalog(
			site,
			"%s SELECT FROM pg_class JOIN family USING (oid) WHERE relkind = 'f' OR relpersistence = 'u'",
			with_family(quote_literal_cstr(oid), false)))
		refuse_unsafe(site->server, name);
}

/* As check_statement, with the names resolved there.  The footprint may be NULL. */
void
away_check(const Job *job, const Call *call, Footprint *footprint)
{
	Site site = {.server = call->server, .session = job->session};
	Remote *remote = site_remote(&site);
	List *targets = NIL;
	ListCell *cell;

	check_syntax(call->text, call->atomic);
	if (footprint)
	{
		footprint_add(footprint, call->server, NIL);
		footprint_add(footprint, call->text, NIL);
		footprint_add(footprint, namespace_search_path, NIL);
	}

	remote_pipe(remote,
				remote_settings(remote, identity_exports(job->session), true),
				NULL);
	foreach (cell, commands_of(call))
	{
		Command *command = lfirst(cell);

		remote_pipe_check(remote, command->text, &command->parameters);
		if (!command_target(command))
			break;
		targets = lappend(targets, command_target(command));
	}
	remote_pipe_send(remote, true);
	remote_pipe_end(remote);

	foreach (cell, call->atomic ? targets : NIL)
		target_check(&site, lfirst(cell));
}

static Mark
away_mark(const Job *job, const Task *task)
{
	return (Mark){job->uuid, task->id, task->token};
}

static char *
call_settings(const Job *job, const Call *call, const Remote *remote)
{
	List *settings =
		list_concat(identity_exports(job->session), call->settings);

	/* Our arguments are written for the default. */
	for (int i = 0; i < call->nparams; i++)
		if (call->values[i] && strstr(call->values[i], "NULL"))
			settings = lappend(settings, "array_nulls=on");
	return remote_settings(remote, settings, call->atomic);
}

/* Might they leave something in the session, or take another role? */
static bool
commands_may_soil(const List *commands)
{
	ListCell *cell;

	foreach (cell, commands)
	{
		const Command *command = lfirst(cell);

		if (strcasestr(command->text, "set_config") ||
			!(command_target(command) || IsA(command->node, SelectStmt) ||
			  IsA(command->node, CallStmt)))
			return true;
	}
	return false;
}

static int64
run_atomic(const Job *job, const Task *task, const Call *call, Remote *remote)
{
	Mark mark = away_mark(job, task);
	char *claim = mark_insert(remote, &mark, "0");
	List *commands = commands_of(call);
	bool soils = commands_may_soil(commands);
	bool watched = soils || remote_has_unsafe_tables(remote);
	int64 rows = 0;
	ListCell *cell;

	remote_pipe(remote,
				IsolationIsSerializable() ? "BEGIN ISOLATION LEVEL SERIALIZABLE"
				: IsolationUsesXactSnapshot()
					? "BEGIN ISOLATION LEVEL REPEATABLE READ"
					: "BEGIN",
				NULL);
	remote_pipe(remote, call_settings(job, call, remote), NULL);
	remote_pipe(remote, claim, NULL);
	foreach (cell, commands)
		remote_pipe(remote, ((Command *) lfirst(cell))->text,
					&((Command *) lfirst(cell))->parameters);
	if (watched)
		remote_pipe(remote, UNSAFE_TABLES, NULL);
	remote_pipe_send(remote, true);

	remote_pipe_take(remote, 0, NULL);
	remote_pipe_take(remote, 0, NULL);
	if (remote_pipe_take(remote, ERRCODE_UNIQUE_VIOLATION, NULL) < 0)
		return as_number(mark_await(remote, &mark));
	for (int i = 0; i < list_length(commands); i++)
		rows += remote_pipe_take(remote, 0, call->all_true);
	watched = watched && remote_pipe_take(remote, 0, NULL) > 0;
	remote_pipe_end(remote);
	if (watched)
		refuse_unsafe(call->server,
					  first_row(remote_query(remote, UNSAFE_TABLES))[0]);
	if (call->all_true && !*call->all_true)
		return rows;

	/* A pooler hands the session on as soon as this message is answered. */
	stop_check();
	if (soils)
	{
		remote_query(
			remote,
			"COMMIT; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL; DISCARD TEMP");
		remote_close(remote);
	}
	else
		remote_query(remote,
					 rows > 0
						 ? psprintf("%s; COMMIT",
									mark_update(remote, &mark,
												psprintf(INT64_FORMAT, rows)))
						 : "COMMIT");
	return rows;
}

/*
 * Statements that commit by themselves need their settings in the session.  The
 * pipeline is never ended, so a pooler keeps that session for us, and discards it
 * when we close.  BEGIN and COMMIT after a statement commit it, as that end would.
 */
static int64
run_loose(const Job *job, const Call *call, Remote *remote)
{
	Command settings = {.text = call_settings(job, call, remote)};
	bool in_block = false;
	int64 rows = 0;
	ListCell *cell;

	guard_note_commit();
	foreach (cell, lcons(&settings, commands_of(call)))
	{
		Command *command = lfirst(cell);
		TransactionStmt *control =
			command->node && IsA(command->node, TransactionStmt)
				? (TransactionStmt *) command->node
				: NULL;
		int64 count;

		if (control && (control->kind == TRANS_STMT_BEGIN ||
						control->kind == TRANS_STMT_START))
			in_block = true;
		else if (control && (control->kind == TRANS_STMT_COMMIT ||
							 control->kind == TRANS_STMT_ROLLBACK ||
							 control->kind == TRANS_STMT_PREPARE))
			in_block = control->chain;

		remote_pipe(remote, command->text, &command->parameters);
		remote_pipe_send(remote, false);
		count = remote_pipe_take(remote, 0, NULL);
		rows += command == &settings ? 0 : count;
		if (in_block)
			continue;
		remote_pipe(remote, "BEGIN", NULL);
		remote_pipe(remote, "COMMIT", NULL);
		remote_pipe_send(remote, false);
		remote_pipe_take(remote, 0, NULL);
		remote_pipe_take(remote, 0, NULL);
	}
	remote_close(remote);
	if (in_block)
		statement_refuse_open_block();
	return rows;
}

/*
 * What led to the task must not be lost in a crash here, since its work there
 * would stay.  Only a step can have been led to by other tasks.
 */
static void
flush_before(const Job *job)
{
	static bool flushed;

	if (!flushed || !job->server)
		transaction_flush();
	flushed = true;
}

/* Returns the number of rows. */
int64
away_run(const Job *job, const Task *task, const Call *call)
{
	Remote *remote = remote_connect(call->server, 0);
	int64 rows;

	continuity_require(job, task, call->server, call->atomic);
	flush_before(job);
	pgstat_report_activity(STATE_RUNNING, call->text);
	rows = call->atomic ? run_atomic(job, task, call, remote)
						: run_loose(job, call, remote);
	stop_waive();
	return rows;
}

/* Did an earlier attempt commit on the job's server, without our hearing of it? */
bool
away_was_done(const Job *job, const Task *task, int64 *rows)
{
	Mark mark = away_mark(job, task);
	char *note;

	continuity_require(job, task, job->server, true);
	note = mark_await(remote_connect(job->server, 0), &mark);
	*rows = as_number(note);
	return note != NULL;
}

/* Removes the marks of all tasks but those that could yet be attempted. */
void
away_clear(const Job *job, const char *server)
{
	Site site = {.server = server};
	char *marks = marks_of_job(site_remote(&site), job->uuid);
	int64 after = 0;
	List *rows;

	if (job->state == JOB_SUCCEEDED || job->state == JOB_DROPPED)
	{
		site_catalog(&site, "DELETE %s", marks);
		return;
	}

	transaction_flush();
	while ((rows = site_catalog(&site,
								"SELECT task %s AND task > " INT64_FORMAT
								" ORDER BY task LIMIT %d",
								marks, after, CLEARING_BATCH)) != NIL)
	{
		int64 last = as_number(((char **) llast(rows))[0]);
		List *kept = NIL;
		ListCell *cell;
		Task task;

		foreach (cell, rows)
			if (task_find(job, as_number(((char **) lfirst(cell))[0]), &task))
				kept = lappend(kept, ((char **) lfirst(cell))[0]);
		site_catalog(&site,
					 "DELETE %s AND task > " INT64_FORMAT
					 " AND task <= " INT64_FORMAT
					 " AND task <> ALL (%s::int8[])",
					 marks, after, last, strings_literal(kept));
		after = last;
	}
}

/* A job that was cloned or restored leaves its marks to the original. */
void
away_tidy(Job *job)
{
	if (job->server && job->atomic && job->database == MyDatabaseId)
		away_clear(job, job->server);
}

static Call
job_call(const Job *job, const char *text, ArrayType *args)
{
	return (Call){.server = job->server,
				  .text = text,
				  .atomic = job->atomic,
				  .nparams = args ? job_count_params(job) : 0,
				  .types = job_param_types(job),
				  .values = args ? arguments_to_strings(args) : NULL};
}

void
job_check_statement(const Job *job, const char *text, Footprint *footprint)
{
	Call call = job_call(job, text, NULL);

	call.nparams = job_count_params(job);
	if (job->server)
		away_check(job, &call, footprint);
	else
		check_statement(text, call.types, call.nparams, job->atomic, footprint);
}

/* The arguments may be NULL. */
int64
job_run_statement(const Job *job, const Task *task, const char *text,
				  ArrayType *args)
{
	Call call;

	if (!job->server)
		return statement_run(text,
							 args ? arguments_of(job, &(Task){.args = args})
								  : NULL,
							 job->atomic);
	call = job_call(job, text, args);
	return away_run(job, task, &call);
}
