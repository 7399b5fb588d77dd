/*
 * start.c
 *		Starting a run of a flow: checking the graph, and putting it in order.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "engine/arg.h"
#include "engine/arguments.h"
#include "engine/submit.h"
#include "engine/wakeup.h"
#include "kinds/flow/flow.h"
#include "kinds/kinds.h"
#include "store/store.h"

/* Starting and resuming a run hold all its steps in memory. */
constexpr int MAX_STEPS = 100000;

typedef struct Vertex
{
	Step *step;
	List *parents; /* of Vertex, each once */
	List *followers;
	int unplaced; /* parents that have no task yet */
	bool on_path; /* of the search for a cycle */
} Vertex;

typedef struct Graph
{
	const char *flow;
	Vertex *vertices; /* by name */
	int count;
} Graph;

static int
compare_name(const void *name, const void *vertex)
{
	return strcmp(name, ((const Vertex *) vertex)->step->name);
}

static void
graph_link(Graph *graph, Vertex *vertex)
{
	ArrayType *after = vertex->step->after;
	char **names = arguments_to_strings(after);

	for (int i = 0; i < array_count(after); i++)
	{
		Vertex *parent = bsearch(names[i], graph->vertices, graph->count,
								 sizeof(Vertex), compare_name);

		if (!parent)
			ereport(
				ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("step \"%s\" of flow \"%s\" comes after \"%s\", which "
					   "is not a step",
					   vertex->step->name, graph->flow, names[i]));
		if (parent->followers && llast(parent->followers) == vertex)
			continue;
		parent->followers = lappend(parent->followers, vertex);
		vertex->parents = lappend(vertex->parents, parent);
		vertex->unplaced++;
	}
}

/* A step that could not be placed has a parent that could not be either. */
static Vertex *
unplaced_parent(const Vertex *vertex)
{
	int i = 0;

	while (((Vertex *) list_nth(vertex->parents, i))->unplaced == 0)
		i++;
	return list_nth(vertex->parents, i);
}

static void
graph_refuse_cycle(Graph *graph)
{
	Vertex *vertex = graph->vertices;
	List *cycle = NIL;
	StringInfoData text;

	while (vertex->unplaced == 0)
		vertex++;
	for (; !vertex->on_path; vertex = unplaced_parent(vertex))
		vertex->on_path = true;
	for (; vertex->on_path; vertex = unplaced_parent(vertex))
	{
		vertex->on_path = false;
		cycle = lappend(cycle, vertex->step->name);
	}

	initStringInfo(&text);
	appendStringInfoString(&text, vertex->step->name);
	for (int i = list_length(cycle) - 1; i >= 0; i--)
		appendStringInfo(&text, " -> %s", (char *) list_nth(cycle, i));
	ereport(ERROR, errcode(ERRCODE_INVALID_RECURSION),
			errmsg("flow \"%s\" has a cycle: %s", graph->flow, text.data));
}

static void
graph_read(void *arg)
{
	Graph *graph = arg;
	Flow *flow = flow_require(flow_find(graph->flow, GetUserId()), graph->flow);
	List *steps = step_list(flow->id);

	graph->count = list_length(steps);
	graph->vertices = palloc0(graph->count * sizeof(Vertex));
	for (int i = 0; i < graph->count; i++)
		graph->vertices[i].step = list_nth(steps, i);
}

/* Returns the Vertices, each after its parents, and numbers their tasks so. */
static List *
graph_order(const char *flow)
{
	Graph graph = {.flow = flow};
	List *order = NIL;

	/* A flow that is dropped meanwhile must not pass for an empty one. */
	store_at_one_moment(graph_read, &graph);
	if (graph.count > MAX_STEPS)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("flow \"%s\" has more than %d steps", flow, MAX_STEPS),
				errhint("Let a step call fanout.for_each, or start another "
						"flow."));
	for (int i = 0; i < graph.count; i++)
	{
		graph_link(&graph, &graph.vertices[i]);
		if (graph.vertices[i].unplaced == 0)
			order = lappend(order, &graph.vertices[i]);
	}

	for (int i = 0; i < list_length(order); i++)
	{
		Vertex *vertex = list_nth(order, i);
		ListCell *cell;

		vertex->step->task = i + 1;
		foreach (cell, vertex->followers)
			if (--((Vertex *) lfirst(cell))->unplaced == 0)
				order = lappend(order, lfirst(cell));
	}
	if (list_length(order) < graph.count)
		graph_refuse_cycle(&graph);
	return order;
}

static void
vertex_submit(Submission *submission, const Vertex *vertex)
{
	int count = list_length(vertex->followers);
	Datum *followers = palloc(count * sizeof(Datum));
	Step *step = vertex->step;
	Task task = {.label = step->name, .blockers = list_length(vertex->parents)};

	for (int i = 0; i < count; i++)
		followers[i] = Int32GetDatum(
			((Vertex *) list_nth(vertex->followers, i))->step->task);
	if (count > 0)
		step->followers = construct_array(followers, count, INT4OID,
										  sizeof(int32), true, TYPALIGN_INT);
	ItemPointerSetInvalid(&step->tid);
	step->flow = 0;
	step->run = submission->job.id;
	step_save(step);

	task.state = task.blockers > 0 ? TASK_BLOCKED : TASK_READY;
	submit_task(submission, &task);
}

/* With no parent, none can fail. */
static void
vertex_bypass_if_unreachable(const Job *job, const Vertex *vertex)
{
	Task task;

	if (vertex->parents || strcmp(vertex->step->run_if, "failed") != 0 ||
		!task_find(job, vertex->step->task, &task))
		return;
	step_decide(job, vertex->step, &task);
	step_release_followers(job, &task);
	task_save(job, &task);
	wakeup_job(job, WAKE_SETTLE);
}

PG_FUNCTION_INFO_V1(fanout_start);
Datum
fanout_start(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&flow_kind, fcinfo, PG_NARGS() - 1);
	Job *job = &submission->job;
	char *name = arg_text(fcinfo, 0, "flow");
	char *params = DatumGetCString(
		DirectFunctionCall1(jsonb_out, arg_required(fcinfo, 1, "params")));
	List *order = graph_order(name);
	ListCell *cell;

	job->statement = name;
	job->tasks = list_length(order);
	job_set_spec(job, "params", params);
	foreach (cell, order)
		job_take_step(job, ((Vertex *) lfirst(cell))->step);
	footprint_add(&submission->footprint, name, NIL);
	footprint_add(&submission->footprint, params, NIL);

	if (submit_job(submission))
	{
		foreach (cell, order)
			vertex_submit(submission, lfirst(cell));
		submit_end(submission);
		foreach (cell, order)
			vertex_bypass_if_unreachable(job, lfirst(cell));
	}
	PG_RETURN_INT64(job->id);
}
