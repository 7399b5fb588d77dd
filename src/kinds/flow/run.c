/*
 * run.c
 *		Running a step, and releasing those that come after it.
 *
 * A blocked task counts its parents that have not ended.  Each parent counts
 * itself off in the transaction that ends it, under the follower's row lock, so
 * of two that end together exactly one sees the count reach zero.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "lib/pairingheap.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "engine/away.h"
#include "engine/lifecycle.h"
#include "engine/statement.h"
#include "engine/wakeup.h"
#include "kinds/flow/flow.h"
#include "kinds/kinds.h"

/* A parent has ended, and this follower is yet to hear of it. */
typedef struct News
{
	pairingheap_node node;
	int64 follower;
	char state;
} News;

static void
step_policy(const Job *job, const Task *task, Policy *policy)
{
	Step *step = step_find_in_run(job->id, task->id);

	policy->atomic = step->atomic;
	if (step->retries > 0)
		policy->retries = step->retries;
	if (step->timeout > 0)
		policy->timeout = step->timeout;
}

static void *
params_load(const Job *job)
{
	ParamListInfo params = makeParamList(1);

	params->params[0] =
		(ParamExternData){DirectFunctionCall1(jsonb_in,
											  CStringGetDatum(
												  job_spec(job, "params"))),
						  false, PARAM_FLAG_CONST, JSONBOID};
	return params;
}

static int64
step_run(const Job *job, Task *task, const Policy *policy)
{
	Step *step = step_find_in_run(job->id, task->id);

	if (step->server)
		return away_run(job, task,
						&(Call){.server = step->server,
								.text = step->statement,
								.atomic = policy->atomic,
								.nparams = 1,
								.types = (Oid[]){JSONBOID},
								.values = (char *[]){job_spec(job, "params")}});
	return statement_run(step->statement, kind_cache(job, params_load),
						 policy->atomic);
}

/* What a run must know of each of its steps. */
void
job_take_step(Job *job, const Step *step)
{
	job->atomic &= step->atomic;
	if (step->server)
		away_enlist(job);
}

void
step_count_parent(Task *task, char parent_state)
{
	task->blockers--;
	if (parent_state == TASK_FAILED)
		task->flags |= STEP_PARENT_FAILED;
	if (parent_state == TASK_SKIPPED)
		task->flags |= STEP_PARENT_SKIPPED;
}

/* All the task's parents have ended: it is ready or skipped. */
void
step_decide(const Job *job, const Step *step, Task *task)
{
	bool runs = strcmp(step->run_if, "always") == 0 ||
				(step_is_handler(step) ? (task->flags & STEP_PARENT_FAILED) != 0
									   : task->flags == 0);

	task->state = runs ? TASK_READY : TASK_SKIPPED;
	if (runs)
		wakeup_tasks(job, task->id, task->id);
	else
		task->flags |= STEP_BYPASSED;
}

static int
compare_news(const pairingheap_node *a, const pairingheap_node *b, void *arg)
{
	int64 left = pairingheap_const_container(News, node, a)->follower;
	int64 right = pairingheap_const_container(News, node, b)->follower;

	return (left < right) - (left > right);
}

static void
news_spread(pairingheap *heap, const Step *step, char state)
{
	for (int i = 0; i < step_count_followers(step); i++)
	{
		News *news = palloc(sizeof(News));

		*news = (News){.follower = step_follower(step, i), .state = state};
		pairingheap_add(heap, &news->node);
	}
}

/* Followers are visited in the order of their ids, however far skips spread. */
void
step_release_followers(const Job *job, const Task *task)
{
	pairingheap *heap = pairingheap_allocate(compare_news, nullptr);
	Step *step = step_find_in_run(job->id, task->id);

	news_spread(heap, step, task->state);
	while (!pairingheap_is_empty(heap))
	{
		News *news =
			pairingheap_container(News, node, pairingheap_remove_first(heap));
		Task follower;

		if (!task_lock(job, news->follower, &follower) ||
			!step_awaits_parents(&follower))
			continue;

		step_count_parent(&follower, news->state);
		if (follower.blockers == 0)
		{
			step = step_find_in_run(job->id, follower.id);
			if (follower.state == TASK_BLOCKED)
				step_decide(job, step, &follower);
			if (follower.state == TASK_SKIPPED)
				news_spread(heap, step, TASK_SKIPPED);
		}
		task_save(job, &follower);
	}
}

static void
step_conclude(const Job *job, Task *task)
{
	/* The followers have heard already of a failed or bypassed step. */
	bool heard = task->state == TASK_SKIPPED &&
				 (task->finished_at || (task->flags & STEP_BYPASSED));

	task->flags &= ~STEP_BYPASSED;
	if (!heard && !step_awaits_parents(task))
		step_release_followers(job, task);

	/* What a step has committed must not go on beside the clean-up. */
	if (task->state == TASK_FAILED)
		lifecycle_cancel_children(job, task->id);
}

static void
flow_tidy(Job *job)
{
	List *servers = NIL;
	ListCell *cell;

	foreach (cell, job->database == MyDatabaseId ? step_list_run(job->id) : NIL)
	{
		Step *step = lfirst(cell);
		Task task;

		/* One that never ran may be for a server that is not there. */
		if (step->server && step->atomic &&
			!(task_find(job, step->task, &task) && task.state == TASK_SKIPPED &&
			  !task.attempts && !task.token))
			servers = strings_add(servers, step->server);
	}
	foreach (cell, servers)
		away_clear(job, lfirst(cell));
}

static void
flow_purge(Job *job)
{
	step_delete_run(job->id);
}

const Kind flow_kind = {
	.name = "flow",
	.eager = true,
	.policy = step_policy,
	.run = step_run,
	.conclude = step_conclude,
	.revise = flow_revise,
	.retried = flow_retried,
	.tidy = flow_tidy,
	.purge = flow_purge,
	.prune = flow_delete_orphans,
};
