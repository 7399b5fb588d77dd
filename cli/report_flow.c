/*
 * report_flow.c
 *	  A report's graph of a flow's run, with its critical path.
 *
 * Steps sit on a grid, each to the right of its parents. An edge that passes
 * over columns runs between two rows, so it never crosses a step.
 */
#include "postgres_fe.h"

#include "query.h"
#include "report_page.h"

constexpr int STEP_WIDTH = 164;
constexpr int STEP_HEIGHT = 46;
constexpr int COLUMN_GAP = 48;
constexpr int ROW_GAP = 18;
constexpr int MARGIN = 4;

/* Of a larger flow, only so much of the critical path is drawn. */
constexpr int MAX_STEPS = 150;

/* Tasks are numbered from 1, parents first. */
static const char steps_sql[] =
	"SELECT left(label, 200) AS step, state, " TASK_SECONDS " AS seconds,"
	"  CASE WHEN length(label) > 20 THEN left(label, 19) || '...' ELSE label END"
	"    AS short "
	"FROM fanout.tasks WHERE job = $1::bigint ORDER BY id";

/* A full join is one that cannot be a nested loop. */
static const char edges_sql[] =
	"SELECT * FROM ("
	"  SELECT coalesce(parent.task, 0) AS parent, coalesce(s.task, 0) AS task,"
	"    nullif(run_if, 'succeeded') AS run_if"
	"  FROM (SELECT DISTINCT task, run_if, unnest(after) AS step"
	"        FROM fanout.run_steps WHERE job = $1::bigint) s"
	"  FULL JOIN (SELECT task, step FROM fanout.run_steps WHERE job = $1::bigint)"
	"    parent USING (step)) edge "
	"WHERE task > 0 ORDER BY task, parent";

typedef struct Step
{
	Record record;
	double total;	  /* seconds of the longest chain that ends here */
	struct Step *via; /* the step before it in that chain */
	bool critical;
	bool drawn;
	int column;
	int row;
} Step;

typedef struct Graph
{
	Step *steps;
	int count;
	PGresult *edges; /* by follower */
	int columns;
	int rows;
} Graph;

static Step *
edge_end(const Graph *graph, Record edge, const char *column)
{
	return &graph->steps[(int) record_number(edge, column) - 1];
}

static bool
edge_leads_to(const Graph *graph, Record edge, const Step *step)
{
	return edge.row < PQntuples(edge.result) &&
		   edge_end(graph, edge, "task") == step;
}

/* Marks the chain of steps with the most seconds, and returns those. */
static double
graph_mark_critical(const Graph *graph)
{
	Record edge = {graph->edges, 0};
	Step *last = nullptr;

	for (Step *step = graph->steps; step < graph->steps + graph->count; step++)
	{
		for (; edge_leads_to(graph, edge, step); edge.row++)
		{
			Step *parent = edge_end(graph, edge, "parent");

			if (parent->total > step->total)
			{
				step->total = parent->total;
				step->via = parent;
			}
		}
		step->total += record_number(step->record, "seconds");
		if (step->total > (last ? last->total : 0))
			last = step;
	}
	for (Step *step = last; step; step = step->via)
		step->critical = true;
	return last ? last->total : 0;
}

/* A step takes the first free row from that of its highest parent down. */
static void
graph_arrange(Graph *graph)
{
	bool taken[MAX_STEPS][MAX_STEPS] = {};
	Record edge = {graph->edges, 0};
	int drawn = 0;

	for (Step *step = graph->steps;
		 step < graph->steps + graph->count && drawn < MAX_STEPS; step++)
	{
		for (; edge_leads_to(graph, edge, step); edge.row++)
		{
			Step *parent = edge_end(graph, edge, "parent");

			if (!parent->drawn)
				continue;
			if (step->column == 0 || parent->row < step->row)
				step->row = parent->row;
			step->column = Max(step->column, parent->column + 1);
		}
		if (graph->count > MAX_STEPS && !step->critical)
			continue;
		while (taken[step->column][step->row])
			step->row++;
		taken[step->column][step->row] = step->drawn = true;
		graph->columns = Max(graph->columns, step->column + 1);
		graph->rows = Max(graph->rows, step->row + 1);
		drawn++;
	}
}

static int
step_x(const Step *step)
{
	return MARGIN + step->column * (STEP_WIDTH + COLUMN_GAP);
}

static int
step_y(const Step *step)
{
	return MARGIN + step->row * (STEP_HEIGHT + ROW_GAP);
}

/* Continues a path across the gap between two columns. */
static void
edge_curve(const Page *page, int drop)
{
	page_print(page, "c%d 0 %d %d %d %d", COLUMN_GAP / 2, COLUMN_GAP / 2, drop,
			   COLUMN_GAP, drop);
}

static void
edge_draw(const Page *page, const Graph *graph, Record edge)
{
	const Step *from = edge_end(graph, edge, "parent");
	const Step *to = edge_end(graph, edge, "task");
	int y = step_y(from) + STEP_HEIGHT / 2;

	if (!from->drawn || !to->drawn)
		return;
	page_print(page, "<path class='edge%s%s' d='M%d %d",
			   to->critical && to->via == from ? " critical" : "",
			   record_has(edge, "run_if") ? " conditional" : "",
			   step_x(from) + STEP_WIDTH, y);
	if (to->column > from->column + 1)
	{
		int between = step_y(from) + STEP_HEIGHT + ROW_GAP / 2;

		edge_curve(page, between - y);
		page_print(page, "H%d", step_x(to) - COLUMN_GAP);
		y = between;
	}
	edge_curve(page, step_y(to) + STEP_HEIGHT / 2 - y);
	page_fill(page, "'>[<title>run_if: {run_if}</title>]</path>\n", edge);
}

/* An SVG of its own clips a name in wide letters. */
static void
step_draw(const Page *page, const Step *step)
{
	page_print(page, "<g transform='translate(%d %d)' class='step%s",
			   step_x(step), step_y(step), step->critical ? " critical" : "");
	page_fill(page, " {state}'><title>{step}</title>", step->record);
	page_print(page,
			   "<rect width='%d' height='%d' rx='7'/>"
			   "<svg width='%d' height='%d'>",
			   STEP_WIDTH, STEP_HEIGHT, STEP_WIDTH - 4, STEP_HEIGHT);
	page_fill(page,
			  "<text class='name' x='11' y='20'>{short}</text>"
			  "<text x='11' y='36'>{state}[, {@seconds}]</text></svg></g>\n",
			  step->record);
}

static void
graph_draw(const Page *page, const Graph *graph)
{
	int width =
		graph->columns * (STEP_WIDTH + COLUMN_GAP) - COLUMN_GAP + 2 * MARGIN;
	int height = graph->rows * (STEP_HEIGHT + ROW_GAP) + MARGIN;

	/* It shrinks a little to fit, and then scrolls. */
	page_print(page,
			   "<div class='graph'><svg role='img' aria-label='Steps' "
			   "viewBox='0 0 %d %d' style='max-width:%dpx;min-width:%dpx'>\n",
			   width, height, width, width * 3 / 4);
	foreach_record(edge, graph->edges) edge_draw(page, graph, edge);
	for (int i = 0; i < graph->count; i++)
		if (graph->steps[i].drawn)
			step_draw(page, &graph->steps[i]);
	page_print(page, "</svg></div>");
}

/* A run without steps has no graph. */
void
report_flow(const Page *page)
{
	PGresult *steps = query_run(page->conn, steps_sql, 1, &page->job);
	Graph graph = {.steps = palloc0(PQntuples(steps) * sizeof(Step)),
				   .count = PQntuples(steps),
				   .edges = query_run(page->conn, edges_sql, 1, &page->job)};

	foreach_record(record, steps) graph.steps[record.row].record = record;
	if (graph.count > 0)
	{
		page_print(page, "<section id='flow'><h2>Steps</h2>"
						 "<p>The critical path, in thick lines, takes ");
		page_duration(page, graph_mark_critical(&graph));
		if (graph.count > MAX_STEPS)
			page_print(page,
					   ". Only that path is drawn, and at most its first %d "
					   "steps",
					   MAX_STEPS);
		page_print(page, "</p>\n");
		graph_arrange(&graph);
		if (graph.rows > 0)
			graph_draw(page, &graph);
		page_print(page, "</section>\n");
	}
	pfree(graph.steps);
	PQclear(graph.edges);
	PQclear(steps);
}
