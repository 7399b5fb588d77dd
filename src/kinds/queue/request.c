/*
 * request.c
 *		Running a request and its callbacks.
 *
 * A callback that has a transaction of its own is a further phase of the same
 * task.  So it is run exactly once, like any task, and whatever waits for the
 * request waits for the callback.
 */
#include "postgres.h"

#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/syscache.h"

#include "engine/statement.h"
#include "engine/wakeup.h"
#include "errcodes.h"
#include "kinds/kinds.h"
#include "kinds/queue/queue.h"

/* A task's flags */
constexpr int REQUEST_RAN = 1 << 0; /* it was its children that failed */

typedef struct Callbacks
{
	char *statements[PHASE_ON_ERROR + 1]; /* NULL: none */
	bool may_commit;

	/*
	 * One that may commit but does not is run as an atomic task, which is far
	 * quicker and safer.  If it turns out to after all, it is run again.
	 */
	bool commits[PHASE_ON_ERROR + 1];
} Callbacks;

/* Going by the words in any procedure of that name. */
static bool
procedure_might_commit(const char *name)
{
	CatCList *procedures =
		SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	bool result = false;
	bool null;

	for (int i = 0; i < procedures->n_members && !result; i++)
		result = DatumGetBool(DirectFunctionCall2Coll(
			texticregexeq, C_COLLATION_OID,
			SysCacheGetAttr(PROCNAMEARGSNSP, &procedures->members[i]->tuple,
							Anum_pg_proc_prosrc, &null),
			CStringGetTextDatum("\\m(commit|rollback|call|do)\\M")));
	ReleaseSysCacheList(procedures);
	return result;
}

static bool
callback_might_commit(const char *text)
{
	ListCell *cell;

	foreach (cell, text ? pg_parse_query(text) : NIL)
	{
		Node *statement = lfirst_node(RawStmt, cell)->stmt;

		if (IsA(statement, DoStmt) || IsA(statement, TransactionStmt) ||
			(IsA(statement, CallStmt) &&
			 procedure_might_commit(
				 strVal(llast(((CallStmt *) statement)->funccall->funcname)))))
			return true;
	}
	return false;
}

static void *
callbacks_load(const Job *job)
{
	Callbacks *callbacks = palloc0(sizeof(Callbacks));

	callbacks->statements[PHASE_ON_SUCCESS] = job_spec(job, "on_success");
	callbacks->statements[PHASE_ON_ERROR] = job_spec(job, "on_error");
	callbacks->may_commit = job_spec(job, "callbacks_commit") != nullptr;
	for (int phase = PHASE_ON_SUCCESS; phase <= PHASE_ON_ERROR; phase++)
		callbacks->commits[phase] =
			callbacks->may_commit &&
			callback_might_commit(callbacks->statements[phase]);
	return callbacks;
}

static Callbacks *
callbacks_of(const Job *job)
{
	return kind_cache(job, callbacks_load);
}

/* In the order of on_error's parameters, then the rest. */
static ArrayType *
cause_pack(const Failure *failure)
{
	const char *parts[] = {unpack_sql_state(failure->code), failure->message,
						   failure->context, failure->detail, failure->hint};

	return arguments_from_strings(parts, lengthof(parts));
}

static Failure
cause_unpack(ArrayType *cause)
{
	char **parts = arguments_to_strings(cause);

	return (Failure){sqlstate_pack(parts[0]), parts[1], parts[3], parts[4],
					 parts[2]};
}

static ParamListInfo
params_with_cause(ParamListInfo request, ArrayType *cause)
{
	int count = request ? request->numParams : 0;
	ParamListInfo params = makeParamList(count + ERROR_PARAMS);
	char **parts = arguments_to_strings(cause);

	for (int i = 0; i < count; i++)
		params->params[i] = request->params[i];
	for (int i = 0; i < ERROR_PARAMS; i++)
		params->params[count + i] =
			(ParamExternData){parts[i] ? CStringGetTextDatum(parts[i]) : 0,
							  !parts[i], PARAM_FLAG_CONST, TEXTOID};
	return params;
}

static void
request_policy(const Job *job, const Task *task, Policy *policy)
{
	if (task->phase == PHASE_REQUEST)
		return;
	policy->atomic =
		task->state != TASK_STARTED && !callbacks_of(job)->commits[task->phase];
	policy->retries = 0;
}

/* Does on_success share the request's transaction? */
static bool
success_is_inline(const Job *job)
{
	return job->atomic && !callbacks_of(job)->may_commit;
}

static int64
request_run(const Job *job, Task *task, const Policy *policy)
{
	char **callbacks = callbacks_of(job)->statements;
	ParamListInfo params;
	int64 rows;

	arguments_require_fit(job, task);
	params = arguments_of(job, task);
	if (task->phase != PHASE_REQUEST)
	{
		if (task->phase == PHASE_ON_ERROR)
			params = params_with_cause(params, task->cause);

		/* It may have been taken away since the request ran. */
		if (callbacks[task->phase])
			statement_run(callbacks[task->phase], params, policy->atomic);
		return task->rows;
	}

	rows = statement_run(job->statement, params, policy->atomic);
	if (callbacks[PHASE_ON_SUCCESS] && success_is_inline(job))
		statement_run(callbacks[PHASE_ON_SUCCESS], params, true);
	return rows;
}

static void
request_enter(Task *task, Phase phase)
{
	task->phase = phase;
	task->state = TASK_READY;
	task->errors = task->setbacks = task->crashes = 0;
	task->finished_at = 0;
}

/* The request fails with its own error, whatever came of on_error. */
static void
request_conclude_error(Task *task)
{
	Failure cause = cause_unpack(task->cause);

	if (task->state == TASK_FAILED)
		cause.message = psprintf("%s; on_error failed too: %s", cause.message,
								 task->failure.message);
	task->state = TASK_FAILED;
	task->failure = cause;
	task->phase = PHASE_REQUEST;
	task->cause = nullptr;
	task->ran = (task->flags & REQUEST_RAN) != 0;
}

static void
request_conclude(const Job *job, Task *task)
{
	Callbacks *callbacks = callbacks_of(job);
	bool failed = task->state == TASK_FAILED;

	/* A resume runs it again, or its callback. */
	if (failed && task->failure.code == ERRCODE_FANOUT_DEADLINE)
		return;

	if (task->state == TASK_SKIPPED)
	{
		if (task->chain)
			wakeup_tasks(job, task->id, PG_INT64_MAX);
	}
	else if (task->phase == PHASE_REQUEST)
	{
		if (failed && callbacks->statements[PHASE_ON_ERROR])
		{
			task->cause = cause_pack(&task->failure);
			task->flags = task->ran ? REQUEST_RAN : 0;
			request_enter(task, PHASE_ON_ERROR);
		}
		else if (!failed && callbacks->statements[PHASE_ON_SUCCESS] &&
				 !success_is_inline(job))
			request_enter(task, PHASE_ON_SUCCESS);
	}
	else if (failed && callbacks->may_commit &&
			 !callbacks->commits[task->phase] &&
			 statement_wanted_to_commit(task->failure.code))
	{
		callbacks->commits[task->phase] = true;
		request_enter(task, task->phase);
	}
	else if (task->phase == PHASE_ON_ERROR)
		request_conclude_error(task);
	else if (failed)
		task->failure.message =
			psprintf("on_success failed: %s", task->failure.message);
}

const Kind queue_kind = {
	.name = "queue",
	.endless = true,
	.policy = request_policy,
	.admit = order_admit,
	.run = request_run,
	.conclude = request_conclude,
	.follower = task_id_after,
	.count_held = order_count_held,
	.wait = queue_wait,
	.resume = queue_resume,
	.drop = queue_drop,
	.purge = queue_purge,
	.configure = queue_configure,
};
