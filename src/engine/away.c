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

#include "access/xact.h"
#include "pgstat.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"

#include "engine/arguments.h"
#include "engine/away.h"
#include "engine/continuity.h"
#include "engine/guard.h"
#include "engine/statement.h"
#include "engine/stop.h"
#include "engine/transaction.h"

constexpr int CLEARING_BATCH = 20000;
/* Those that the transaction has written to, by whatever means */
#define UNSAFE_TABLES                                                                                                                \
	"SELECT relation::pg_catalog.regclass FROM pg_catalog.pg_locks JOIN pg_catalog.pg_class c ON pg_catalog.oideq(c.oid, relation) " \
	"WHERE pg_catalog.int4eq(pid, pg_catalog.pg_backend_pid()) AND pg_catalog.texteq(mode, 'RowExclusiveLock')"                      \
	"  AND (pg_catalog.chareq(relkind, 'f') OR pg_catalog.chareq(relkind, 'r') AND pg_catalog.chareq(relpersistence, 'u'))"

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

static Mark
away_mark(const Job *job, const Task *task)
{
	return (Mark){job->uuid, task->id, task->token};
}

static int64
run_atomic(const Job *job, const Task *task, const Call *call, Remote *remote)
{
	Mark mark = away_mark(job, task);
	char *claim = mark_insert(remote, &mark, "0");
	List *commands = call_commands(call);
	bool soils = commands_may_soil(commands);
	bool watched = soils || remote_has_unsafe_tables(remote);
	int64 rows = 0;
	ListCell *cell;

	remote_pipe(remote,
				IsolationIsSerializable() ? "BEGIN ISOLATION LEVEL SERIALIZABLE"
				: IsolationUsesXactSnapshot()
					? "BEGIN ISOLATION LEVEL REPEATABLE READ"
					: "BEGIN",
				nullptr);
	remote_pipe(remote, call_settings(job, call, remote), nullptr);
	remote_pipe(remote, claim, nullptr);
	foreach (cell, commands)
		remote_pipe(remote, ((Command *) lfirst(cell))->text,
					&((Command *) lfirst(cell))->parameters);
	if (watched)
		remote_pipe(remote, UNSAFE_TABLES, nullptr);
	remote_pipe_send(remote, true);

	remote_pipe_take(remote, 0, nullptr);
	remote_pipe_take(remote, 0, nullptr);
	if (remote_pipe_take(remote, ERRCODE_UNIQUE_VIOLATION, nullptr) < 0)
		return as_number(mark_await(remote, &mark));
	for (int i = 0; i < list_length(commands); i++)
		rows += remote_pipe_take(remote, 0, call->all_true);
	watched = watched && remote_pipe_take(remote, 0, nullptr) > 0;
	remote_pipe_end(remote);
	if (watched)
		call_refuse_unsafe(call->server,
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
	foreach (cell, lcons(&settings, call_commands(call)))
	{
		Command *command = lfirst(cell);
		TransactionStmt *control =
			command->node && IsA(command->node, TransactionStmt)
				? (TransactionStmt *) command->node
				: nullptr;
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
		count = remote_pipe_take(remote, 0, nullptr);
		rows += command == &settings ? 0 : count;
		if (in_block)
			continue;
		remote_pipe(remote, "BEGIN", nullptr);
		remote_pipe(remote, "COMMIT", nullptr);
		remote_pipe_send(remote, false);
		remote_pipe_take(remote, 0, nullptr);
		remote_pipe_take(remote, 0, nullptr);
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
	return note != nullptr;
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

/* The arguments may be NULL. */
int64
job_run_statement(const Job *job, const Task *task, const char *text,
				  ArrayType *args)
{
	Call call;

	if (!job->server)
		return statement_run(text,
							 args ? arguments_of(job, &(Task){.args = args})
								  : nullptr,
							 job->atomic);
	call = job_call(job, text, args);
	return away_run(job, task, &call);
}
