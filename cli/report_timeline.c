/*
 * report_timeline.c
 *	  A report's charts over time: tasks by worker, throughput and concurrency.
 *
 * The time from the first task's start to the last one's end is cut into
 * columns. The server sums up the tasks of a worker that start in one column
 * and end in one column. All charts are drawn from these cells.
 */
#include "postgres_fe.h"

#include <math.h>

#include "query.h"
#include "report_page.h"

/* Lengths are in the SVG's units. A column is one wide. */
constexpr int COLUMNS = 900;
constexpr int LEFT = 130;
constexpr int RIGHT = 70;
constexpr int LINE_HEIGHT = 11;
constexpr int MIN_LABEL_WIDTH = 50;
constexpr int AXIS_HEIGHT = 24;
constexpr int CHART_HEIGHT = 110;
constexpr int CHART_TOP = 8;

constexpr int BINS = 150;	   /* of a chart */
constexpr int MAX_BARS = 3000; /* roughly; beyond that, neighbours are joined */
constexpr int MAX_LANE_ROWS = 32; /* beyond that, bars overlap */

/* More descendants than this share their lanes. */
constexpr int MAX_NAMED_JOBS = 12;

/* More tasks than this get no labels, which cost the server time. */
constexpr int MAX_LABELLED = 20000;

static const char span_sql[] =
	"SELECT to_char(min(started_at) AT TIME ZONE 'UTC',"
	"    'YYYY-MM-DD HH24:MI:SS.US+00') AS origin,"
	"  greatest(date_part('epoch', max(" TASK_END ") - min(started_at)), 1e-6)"
	"    AS seconds,"
	"  count(*) AS tasks" FROM_TIMED_TASKS;

/*
 * A lane's "job" is NULL for the job itself, and 0 for pooled descendants. The
 * WITH keeps the planner from sorting the tasks instead of the cells.
 */
static const char cells_sql[] =
	"WITH cell AS MATERIALIZED ("
	"SELECT job, worker, state, first, last, count(*) AS tasks,"
	"  sum(rows::float8) AS rows, sum(seconds) AS seconds, min(id) AS id,"
	"  left(min(label), 100) AS label "
	"FROM (SELECT CASE WHEN job = $2::bigint THEN NULL"
	"                  WHEN $3::boolean THEN job ELSE 0 END AS job,"
	"        worker, state COLLATE \"C\", id, rows,"
	"        CASE WHEN $4::boolean THEN label END AS label, " TASK_SECONDS
	"          AS seconds,"
	"        floor(date_part('epoch', started_at - $5::timestamptz)"
	"              * $6::float8)::integer AS first,"
	"        floor(date_part('epoch', " TASK_END " - $5::timestamptz)"
	"              * $6::float8)::integer AS last" FROM_TIMED_TASKS ") t "
	"GROUP BY job, worker, first, last, state) "
	"TABLE cell ORDER BY job NULLS FIRST, worker, first, last";

/* One cell, or several short ones that follow each other in a lane. */
typedef struct Bar
{
	Record cell; /* the first */
	int first;
	int last;
	int row; /* in its lane */
	double tasks;
	double seconds;
} Bar;

/*
 * The bars of one worker. They need several rows if they overlap, as those of
 * tasks that waited for children do, or that have no worker.
 */
typedef struct Lane
{
	Bar *bars;
	int bar_count;
	int rows;
	double tasks;
} Lane;

typedef struct Timeline
{
	const Page *page;
	PGresult *cells;
	double seconds;
	Lane *lanes;
	int lane_count;
	int rows;
} Timeline;

static bool
cells_agree(Record a, Record b, const char *column)
{
	return strcmp(record_text(a, column), record_text(b, column)) == 0;
}

static bool
starts_lane(Record cell)
{
	Record previous = {cell.result, cell.row - 1};

	return cell.row == 0 || !cells_agree(cell, previous, "job") ||
		   !cells_agree(cell, previous, "worker");
}

/* A running task may have begun or ended since the span was measured. */
static Bar
bar_of(Record cell)
{
	Bar bar = {.cell = cell,
			   .first = (int) record_number(cell, "first"),
			   .last = (int) record_number(cell, "last"),
			   .tasks = record_number(cell, "tasks"),
			   .seconds = record_number(cell, "seconds")};

	bar.first = Min(Max(bar.first, 0), COLUMNS - 1);
	bar.last = Min(Max(bar.last, bar.first), COLUMNS - 1);
	return bar;
}

/* Adds the lane that starts at "cell". Bars are joined up to "grain" wide. */
static void
lane_fill(Lane *lane, Record *cell, int grain)
{
	Bar *latest[MAX_LANE_ROWS] = {}; /* of each row */

	do
	{
		Bar bar = bar_of(*cell);
		Bar *before;

		while (bar.row < MAX_LANE_ROWS - 1 && latest[bar.row] &&
			   latest[bar.row]->last > bar.first)
			bar.row++;
		before = latest[bar.row];
		if (before && cells_agree(before->cell, *cell, "state") &&
			(bar.last - before->first <= grain || before->last > bar.first))
		{
			before->last = Max(before->last, bar.last);
			before->tasks += bar.tasks;
			before->seconds += bar.seconds;
		}
		else
		{
			latest[bar.row] = &lane->bars[lane->bar_count++];
			*latest[bar.row] = bar;
		}
		lane->rows = Max(lane->rows, bar.row + 1);
		lane->tasks += bar.tasks;
	} while (++cell->row < PQntuples(cell->result) && !starts_lane(*cell));
}

/* "bars" has room for one of each cell. Fails if the grain is too fine. */
static bool
timeline_arrange(Timeline *timeline, Bar *bars, int grain)
{
	Record cell = {timeline->cells, 0};
	int used = 0;

	timeline->lane_count = timeline->rows = 0;
	while (cell.row < PQntuples(cell.result))
	{
		Lane *lane = &timeline->lanes[timeline->lane_count++];

		*lane = (Lane){.bars = bars + used};
		lane_fill(lane, &cell, grain);
		used += lane->bar_count;
		timeline->rows += lane->rows;
		if (used > MAX_BARS && grain < COLUMNS)
			return false;
	}
	return true;
}

/* The least of 1, 2 or 5 times a power of ten that is at least "least". */
static double
round_step(double least)
{
	double power = pow(10, floor(log10(least)));

	return power * (least <= power		 ? 1
					: least <= 2 * power ? 2
					: least <= 5 * power ? 5
										 : 10);
}

static double
time_step(double least)
{
	static const int steps[] = {15,	  30,	60,	  120,	 300,	600,  900,
								1800, 3600, 7200, 10800, 21600, 43200};

	if (least <= 10)
		return round_step(least);
	for (size_t i = 0; i < lengthof(steps); i++)
		if (least <= steps[i])
			return steps[i];
	return 86400 * round_step(Max(least / 86400, 1));
}

/* Opens an SVG whose x is the column, and draws the time axis under it. */
static void
plot_begin(const Timeline *timeline, const char *name, int height)
{
	const Page *page = timeline->page;
	double step = time_step(timeline->seconds / 9);

	page_print(page,
			   "<svg class='plot' role='img' aria-label='%s' "
			   "viewBox='%d %d %d %d'>\n",
			   name, -LEFT, -CHART_TOP, LEFT + COLUMNS + RIGHT,
			   CHART_TOP + height + AXIS_HEIGHT);
	for (int i = 0; i * step <= timeline->seconds; i++)
	{
		double x = i * step / timeline->seconds * COLUMNS;

		page_print(page,
				   "<path class='grid' d='M%.1f 0v%d'/>"
				   "<text class='middle' x='%.1f' y='%d'>",
				   x, height + 4, x, height + 18);
		page_duration(page, i * step);
		page_print(page, "</text>\n");
	}
}

/* A bar of several tasks is the paler, the less of its time they fill. */
static void
bar_draw(const Timeline *timeline, const Bar *bar, int y, int row_height)
{
	const Page *page = timeline->page;
	int columns = Max(bar->last - bar->first, 1);
	double busy = bar->seconds / (timeline->seconds * columns / COLUMNS);
	bool single = bar->tasks == 1;

	page_fill(page, "<rect class='{state}'", bar->cell);
	page_print(page, " x='%d' y='%d' width='%g' height='%g'", bar->first, y,
			   single && columns > 2 ? columns - 0.8 : columns,
			   row_height * 0.8);
	if (single)
		page_fill(page, "><title>Task {id}[: {label}]\n", bar->cell);
	else
	{
		page_print(page, " opacity='%.1f'><title>", 0.4 + 0.6 * Min(busy, 1));
		page_count(page, bar->tasks);
		page_print(page, " tasks\n");
	}
	page_fill(page, "{state}, ", bar->cell);
	page_duration(page, bar->seconds / bar->tasks);
	page_print(page, "%s</title></rect>\n", single ? "" : " on average");

	/* An SVG of its own clips the label. */
	if (single && columns >= MIN_LABEL_WIDTH && row_height * 0.8 > LINE_HEIGHT)
	{
		page_print(page, "<svg x='%d' y='%d' width='%d'><text x='5' y='%g'>",
				   bar->first, y, columns - 4, row_height * 0.4 + 4);
		page_fill(page, "{label}</text></svg>\n", bar->cell);
	}
}

static void
lane_name(const Page *page, const Lane *lane, double y)
{
	Record cell = lane->bars[0].cell;

	page_print(page, "<text class='end' x='-10' y='%g'>", y);
	page_fill(page,
			  strcmp(record_text(cell, "job"), "0") == 0 ? "children, "
														 : "[job {job}, ]",
			  cell);
	page_fill(page, record_has(cell, "worker") ? "worker {worker}" : "other",
			  cell);
	page_print(page, "</text><text x='%d' y='%g'>", COLUMNS + 10, y);
	page_count(page, lane->tasks);
	page_print(page, "</text>\n");
}

static void
timeline_draw(const Timeline *timeline)
{
	const Page *page = timeline->page;
	int row_height = Min(Max(420 / Max(timeline->rows, 1), 4), 22);
	int named = -LINE_HEIGHT; /* the y of the last name */
	int y = 0;

	page_print(page,
			   "<p>Each task's latest attempt, by worker, and the number of "
			   "tasks<span class='legend'><i class='succeeded'></i>succeeded"
			   "<i class='running'></i>running<i class='waiting'></i>waiting"
			   "<i class='failed'></i>failed</span></p>\n");
	plot_begin(timeline, "Tasks by worker", timeline->rows * row_height);
	for (int i = 0; i < timeline->lane_count; i++)
	{
		const Lane *lane = &timeline->lanes[i];

		if (y - named >= LINE_HEIGHT)
		{
			lane_name(page, lane, y + row_height * 0.4 + 4);
			named = y;
		}
		for (const Bar *bar = lane->bars; bar < lane->bars + lane->bar_count;
			 bar++)
			bar_draw(timeline, bar, y + bar->row * row_height, row_height);
		y += lane->rows * row_height;
	}
	page_print(page, "</svg>\n");
}

/* Spreads each cell's "column" over its time, as a rate for each bin. */
static void
chart_measure(const Timeline *timeline, const char *column, const char *state,
			  double *rates)
{
	double bin_seconds = timeline->seconds / BINS;
	double bin_width = (double) COLUMNS / BINS;

	foreach_record(cell, timeline->cells)
	{
		Bar bar = bar_of(cell);
		double rate = record_number(cell, column) / bin_seconds;

		/* On average, a task starts and ends in the middle of a column. */
		double inset = bar.first < bar.last ? 0.5 : 0;
		double from = bar.first > 0 ? bar.first + inset : 0;
		double to = bar.last < COLUMNS - 1 ? bar.last + 1 - inset : COLUMNS;

		if (state && strcmp(record_text(cell, "state"), state) != 0)
			continue;
		for (int bin = (int) (from / bin_width); bin * bin_width < to; bin++)
			rates[bin] +=
				rate *
				(Min(to, (bin + 1) * bin_width) - Max(from, bin * bin_width)) /
				(to - from);
	}
}

static void
chart_draw(const Timeline *timeline, const char *name, const char *column,
		   const char *state)
{
	const Page *page = timeline->page;
	double rates[BINS] = {};
	double peak = 0;
	double step;
	int steps;

	chart_measure(timeline, column, state, rates);
	for (int bin = 0; bin < BINS; bin++)
		peak = Max(peak, rates[bin]);
	step = peak > 0 ? round_step(peak / 4) : 1;
	steps = (int) Max(ceil(peak / step - 0.1), 1);

	page_print(page, "<h3>%s</h3>\n", name);
	plot_begin(timeline, name, CHART_HEIGHT);
	for (int i = 0; i <= steps; i++)
	{
		int y = CHART_HEIGHT - CHART_HEIGHT * i / steps;

		page_print(page,
				   "<path class='grid' d='M0 %dh%d'/>"
				   "<text class='end' x='-10' y='%d'>",
				   y, COLUMNS, y + 4);
		if (step < 1)
			page_print(page, "%g", i * step);
		else
			page_count(page, i * step);
		page_print(page, "</text>\n");
	}
	page_print(page, "<path class='area %s' d='M0 %d",
			   state ? state : "running", CHART_HEIGHT);
	for (int bin = 0; bin < BINS; bin++)
		page_print(page, "V%.1fh%d",
				   CHART_HEIGHT * (1 - rates[bin] / (steps * step)),
				   COLUMNS / BINS);
	page_print(page, "V%d'/></svg>\n", CHART_HEIGHT);
}

static PGresult *
cells_read(const Page *page, Record span)
{
	char scale[32];
	const char *values[] = {page->family,
							page->job,
							page->descendants <= MAX_NAMED_JOBS ? "t" : "f",
							record_number(span, "tasks") <= MAX_LABELLED ? "t"
																		 : "f",
							record_text(span, "origin"),
							scale};

	snprintf(scale, sizeof(scale), "%.17g",
			 COLUMNS / record_number(span, "seconds"));
	return query_run(page->conn, cells_sql, lengthof(values), values);
}

/* Throughput is in rows or in tasks. */
void
report_timeline(const Page *page, bool by_rows)
{
	PGresult *spans = query_run(page->conn, span_sql, 1, &page->family);
	Record span = {spans, 0};
	Timeline timeline = {.page = page,
						 .seconds = record_number(span, "seconds")};
	int cells;

	if (record_has(span, "origin"))
		timeline.cells = cells_read(page, span);
	cells = PQntuples(timeline.cells);

	page_print(page, "<section id='timeline'><h2>Timeline</h2>");
	if (cells == 0)
		page_print(page, "<p>No task that has run is listed.</p>");
	else
	{
		Bar *bars = palloc(cells * sizeof(Bar));
		int grain = 2;

		timeline.lanes = palloc(cells * sizeof(Lane));
		while (!timeline_arrange(&timeline, bars, grain))
			grain *= 2;
		timeline_draw(&timeline);
		chart_draw(&timeline, by_rows ? "Rows a second" : "Tasks a second",
				   by_rows ? "rows" : "tasks", "succeeded");
		chart_draw(&timeline, "Tasks under way", "seconds", nullptr);
		pfree(timeline.lanes);
		pfree(bars);
	}
	page_print(page, "</section>\n");
	PQclear(timeline.cells);
	PQclear(spans);
}
