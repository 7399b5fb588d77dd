/*
 * enqueue.c
 *		Adding a request to a queue.
 */
#include "postgres.h"

#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "engine/arg.h"
#include "engine/engine.h"
#include "engine/wakeup.h"
#include "kinds/queue/queue.h"

typedef struct Request
{
	const Queue *queue;
	int count;
	Datum *values;
	bool *nulls;
	Task task;
} Request;

/* Returns the type of the elements, if the call says VARIADIC array. */
static Oid
request_collect(Request *request, FunctionCallInfo fcinfo, int first)
{
	ArrayType *array;
	int16 length;
	bool by_value;
	char align;

	if (PG_NARGS() == first || !get_fn_expr_variadic(fcinfo->flinfo))
	{
		request->count = PG_NARGS() - first;
		request->values = palloc(request->count * sizeof(Datum));
		request->nulls = palloc(request->count);
		for (int i = 0; i < request->count; i++)
		{
			request->values[i] = PG_GETARG_DATUM(first + i);
			request->nulls[i] = PG_ARGISNULL(first + i);
		}
		return InvalidOid;
	}

	array = DatumGetArrayTypeP(arg_required(fcinfo, first, "a VARIADIC array"));
	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &by_value, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, by_value, align,
					  &request->values, &request->nulls, &request->count);
	return ARR_ELEMTYPE(array);
}

/* Takes the call's arguments from that position on, in the queue's types. */
static void
request_read(Request *request, FunctionCallInfo fcinfo, int first)
{
	const Job *job = request->queue->job;
	Oid element = request_collect(request, fcinfo, first);

	if (request->count != job_count_params(job))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
			errmsg_plural("a request of queue \"%s\" has %d argument, not %d",
						  "a request of queue \"%s\" has %d arguments, not %d",
						  job_count_params(job), job->name,
						  job_count_params(job), request->count));

	for (int i = 0; i < request->count; i++)
		request->values[i] =
			coerce_argument(fcinfo->flinfo, request->values[i],
							&request->nulls[i],
							element ? element
									: get_fn_expr_argtype(fcinfo->flinfo,
														  first + i),
							job_param_types(job)[i], i + 1);
}

static bool
request_is_twin(const Task *other, void *arg)
{
	Request *request = arg;

	return (other->state == TASK_READY || other->state == TASK_DELAYED) &&
		   other->phase == PHASE_REQUEST &&
		   key_equal(request->queue->unique_by, request->queue->codec,
					 other->args, request->task.args);
}

/* Returns the id of the task, or of the pending one that stands for it. */
static int64
request_insert(Request *request)
{
	const Queue *queue = request->queue;
	Task *task = &request->task;

	task->job = queue->job->id;
	task->args = arguments_pack(queue->codec, request->values, request->nulls);
	task->shape = arguments_shape(queue->job);
	if (queue->order_by)
		task->chain = key_hash(queue->order_by, request->values, task->args);
	if (queue->unique_by)
	{
		task->token = key_hash(queue->unique_by, request->values, task->args);
		return task_insert_unique(queue->job, task, request_is_twin, request);
	}
	task->id = task_next_id();
	queue_insert(queue->job, task);
	return task->id;
}

/* A zero time is now. */
static int64
enqueue(FunctionCallInfo fcinfo, int first, TimestampTz due)
{
	Request request = {
		.task = {.state = due ? TASK_DELAYED : TASK_READY, .due = due}};
	int64 id;

	engine_require_writable("fanout.enqueue()");
	request.queue = queue_open(arg_text(fcinfo, 0, "queue"));
	request_read(&request, fcinfo, first);
	id = request_insert(&request);

	if (due)
		wakeup_at(request.queue->job, due);
	else
		wakeup_tasks(request.queue->job, id, id);
	return id;
}

PG_FUNCTION_INFO_V1(fanout_enqueue);
Datum
fanout_enqueue(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(enqueue(fcinfo, 1, 0));
}

PG_FUNCTION_INFO_V1(fanout_enqueue_at);
Datum
fanout_enqueue_at(PG_FUNCTION_ARGS)
{
	TimestampTz due = DatumGetTimestampTz(arg_required(fcinfo, 1, "run_at"));

	if (TIMESTAMP_IS_NOEND(due))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("run_at must not be infinity"));
	PG_RETURN_INT64(enqueue(fcinfo, 2, due > GetCurrentTimestamp() ? due : 0));
}
