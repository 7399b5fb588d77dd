/*
 * statement.c
 *		Running a task's SQL.
 *
 * The text is a script of one or more statements, whose plans are kept.  Each is
 * analyzed when it first runs, since the one before may create its tables.  In an
 * atomic task they share the caller's transaction, as in a function.  Otherwise
 * each is run as if a client had sent it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "parser/analyze.h"
#include "pgstat.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "engine/statement.h"

/* A job has a statement and perhaps two callbacks. */
constexpr int CACHED_SCRIPTS = 4;

typedef struct Script
{
	MemoryContext context; /* NULL: unused */
	uint64 used_at;
	char *text;
	int nparams;
	Oid *types;
	List *statements;		  /* of RawStmt */
	CachedPlanSource **plans; /* for each, once it has run */
} Script;

static Script scripts[CACHED_SCRIPTS];
static bool ran_utility;
static Snapshot given_snapshot; /* see statement_run_at */

/* Without the semicolons around it. */
char *
statement_text(const char *script, const RawStmt *statement)
{
	const char *start = script + statement->stmt_location;

	return statement->stmt_len > 0 ? pnstrdup(start, statement->stmt_len)
								   : pstrdup(start);
}

/* Refuses what could only fail, or would harm the worker. */
void
statement_require_runnable(Node *statement, bool atomic)
{
	if (IsA(statement, CopyStmt) && ((CopyStmt *) statement)->is_from &&
		!((CopyStmt *) statement)->filename)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a task cannot COPY FROM STDIN"),
				errdetail("A worker has no client."));
	if (!atomic)
		return;

	if (IsA(statement, TransactionStmt))
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
				errmsg("%s cannot run inside an atomic task",
					   CreateCommandName(statement)),
				errhint(STATEMENT_ATOMIC_HINT));
	if ((IsA(statement, VacuumStmt) &&
		 ((VacuumStmt *) statement)->is_vacuumcmd) ||
		(IsA(statement, IndexStmt) && ((IndexStmt *) statement)->concurrent))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("%s%s cannot run inside an atomic task",
					   CreateCommandName(statement),
					   IsA(statement, IndexStmt) ? " CONCURRENTLY" : ""),
				errhint(STATEMENT_ATOMIC_HINT));
}

void
statement_refuse_open_block(void)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_TERMINATION),
			errmsg("the task began a transaction block and did not end it"));
}

static bool
script_matches(const Script *script, const char *text, ParamListInfo params)
{
	if (!script->context || script->nparams != (params ? params->numParams : 0))
		return false;
	for (int i = 0; i < script->nparams; i++)
		if (script->types[i] != params->params[i].ptype)
			return false;
	return strcmp(script->text, text) == 0;
}

static void
script_forget(Script *script)
{
	if (!script->context)
		return;
	for (int i = 0; i < list_length(script->statements); i++)
		if (script->plans[i])
			DropCachedPlan(script->plans[i]);
	MemoryContextDelete(script->context);
	script->context = nullptr;
}

static void
script_parse(Script *script, const char *text, ParamListInfo params)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pg_fanout script",
							  ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(context);

	script->text = pstrdup(text);
	script->nparams = params ? params->numParams : 0;
	script->types = palloc(script->nparams * sizeof(Oid));
	for (int i = 0; i < script->nparams; i++)
		script->types[i] = params->params[i].ptype;
	script->statements = pg_parse_query(script->text);
	script->plans = palloc0(list_length(script->statements) * sizeof(void *));

	MemoryContextSwitchTo(outer);
	MemoryContextSetParent(context, TopMemoryContext);
	script->context = context;
}

static Script *
script_get(const char *text, ParamListInfo params)
{
	static uint64 clock;
	Script *script = &scripts[0];
	bool found = false;

	for (int i = 0; i < CACHED_SCRIPTS && !found; i++)
	{
		found = script_matches(&scripts[i], text, params);
		if (found || scripts[i].used_at < script->used_at)
			script = &scripts[i];
	}
	if (!found)
	{
		script_forget(script);
		script_parse(script, text, params);
	}
	script->used_at = ++clock;
	return script;
}

static CachedPlanSource *
script_analyze(const Script *script, RawStmt *statement)
{
	CachedPlanSource *source =
		CreateCachedPlan(statement, script->text,
						 CreateCommandTag(statement->stmt));
	bool snapshot = analyze_requires_snapshot(statement);
	List *queries;

	if (snapshot)
		PushActiveSnapshot(GetTransactionSnapshot());
	queries = pg_analyze_and_rewrite_fixedparams(copyObject(statement),
												 script->text, script->types,
												 script->nparams, nullptr);
	if (snapshot)
		PopActiveSnapshot();
	CompleteCachedPlan(source, queries, nullptr, script->types, script->nparams,
					   nullptr, nullptr, CURSOR_OPT_PARALLEL_OK, false);
	SaveCachedPlan(source);
	return source;
}

/* The usual case needs no portal.  The caller has set a snapshot. */
static uint64
plan_execute(PlannedStmt *plan, const char *text, ParamListInfo params,
			 DestReceiver *dest)
{
	QueryDesc *query = CreateQueryDesc(plan, text, GetActiveSnapshot(), nullptr,
									   dest, params, nullptr, 0);
	uint64 rows;

	ExecutorStart(query, 0);
	ExecutorRun(query, ForwardScanDirection, 0);
	rows = query->estate->es_processed;
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	return rows;
}

static uint64
portal_execute(CachedPlanSource *source, CachedPlan *plan, ParamListInfo params,
			   bool top_level, DestReceiver *dest)
{
	Portal portal = CreateNewPortal();
	QueryCompletion completion;

	/* The portal takes over our reference to the plan. */
	plan->refcount++;
	ReleaseCachedPlan(plan, CurrentResourceOwner);
	portal->visible = false;
	PortalDefineQuery(portal, nullptr, source->query_string, source->commandTag,
					  plan->stmt_list, plan);
	PortalStart(portal, params, 0, InvalidSnapshot);
	PortalRun(portal, FETCH_ALL, top_level, dest, None_Receiver, &completion);
	PortalDrop(portal, false);
	return completion.nprocessed;
}

static bool
is_plain(const CachedPlan *plan)
{
	return list_length(plan->stmt_list) == 1 &&
		   !linitial_node(PlannedStmt, plan->stmt_list)->utilityStmt;
}

static uint64
script_run_one(Script *script, int index, ParamListInfo params, bool atomic,
			   DestReceiver *dest)
{
	RawStmt *statement = list_nth(script->statements, index);
	CachedPlanSource *source;
	CachedPlan *plan;
	uint64 rows;

	statement_require_runnable(statement->stmt, atomic);
	CommandCounterIncrement();
	if (!script->plans[index])
		script->plans[index] = script_analyze(script, statement);
	source = script->plans[index];

	plan = GetCachedPlan(source, params, CurrentResourceOwner, nullptr);
	if (given_snapshot && !is_plain(plan))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a rule has rewritten the statement"));
	if (is_plain(plan))
	{
		/* Only now: planning may have waited for a writer's lock. */
		PushCopiedSnapshot(given_snapshot ? given_snapshot
										  : GetTransactionSnapshot());
		UpdateActiveSnapshotCommandId();
		rows =
			plan_execute(linitial(plan->stmt_list), script->text, params, dest);
		PopActiveSnapshot();
		ReleaseCachedPlan(plan, CurrentResourceOwner);
		return rows;
	}

	ran_utility |= !IsA(statement->stmt, CallStmt);
	return portal_execute(source, plan, params, !atomic, dest);
}

/*
 * Returns the rows that the statements wrote or returned.  If not atomic, each
 * is committed, and the caller gets a new transaction back; the parameters must
 * then be in memory that outlasts a transaction.
 */
static int64
statement_run_into(const char *text, ParamListInfo params, bool atomic,
				   DestReceiver *dest)
{
	MemoryContext context = CurrentMemoryContext;
	Script *script = script_get(text, params);
	uint64 rows = 0;

	debug_query_string = script->text;
	pgstat_report_activity(STATE_RUNNING, script->text);
	for (int i = 0; i < list_length(script->statements); i++)
	{
		rows += script_run_one(script, i, params, atomic, dest);
		if (!atomic)
		{
			CommitTransactionCommand();
			SetCurrentStatementStartTimestamp();
			StartTransactionCommand();
		}
		MemoryContextSwitchTo(context);
	}
	debug_query_string = nullptr;
	return (int64) rows;
}

/* One atomic statement that reads under this snapshot, if it is not NULL. */
int64
statement_run_at(const char *text, Snapshot snapshot, DestReceiver *dest)
{
	volatile int64 rows = 0;

	given_snapshot = snapshot;
	PG_TRY();
	{
		rows = statement_run_into(text, nullptr, true, dest);
	}
	PG_FINALLY();
	{
		given_snapshot = nullptr;
	}
	PG_END_TRY();
	return rows;
}

/* Rows are discarded. */
int64
statement_run(const char *text, ParamListInfo params, bool atomic)
{
	return statement_run_into(text, params, atomic, None_Receiver);
}

/* Might the session be changed, by a statement since this was last asked? */
bool
statement_ran_utility(void)
{
	bool result = ran_utility;

	ran_utility = false;
	return result;
}
