/*
 * progress.c
 *		The progress bar, or the lines that stand in for it.
 */
#include "postgres_fe.h"

#include "pqexpbuffer.h"

#include "hub.h"
#include "progress.h"
#include "query.h"
#include "text.h"

constexpr int BAR_WIDTH = 20;
constexpr int RATE_SAMPLES = 25;

/* Lines come after a second, and then less and less often. */
constexpr double FIRST_LINE_SECONDS = 1.0;
constexpr double LONGEST_LINE_SECONDS = 30.0;

typedef struct Sample
{
	double time, tasks, rows, bytes;
} Sample;

static bool bar_is_shown;

/* NULL after an error.  A split of shards has its progress in its children. */
PGresult *
progress_fetch(const char *job)
{
	return query_try(
		hub(),
		"SELECT state, kind, tasks, failed, tasks - pending AS ended, workers,"
		"       bytes, total_bytes, error, greatest(j.rows, c.rows) AS rows,"
		"       coalesce(c.percent, j.percent) AS percent,"
		"       coalesce(c.waiting_for, j.waiting_for) AS waiting_for,"
		"       extract(epoch FROM coalesce(c.eta, j.eta)) AS eta,"
		"       extract(epoch FROM coalesce(finished_at, now()) - submitted_at) AS seconds"
		" FROM fanout.jobs j,"
		" LATERAL (SELECT sum(rows) AS rows, avg(percent) AS percent, max(eta) AS eta,"
		"                 max(waiting_for) AS waiting_for"
		"          FROM fanout.jobs WHERE parent = $1 AND j.kind = 'split') c"
		" WHERE id = $1",
		PARAMS(job));
}

static double
number(const PGresult *row, const char *column)
{
	const char *value = query_field(row, 0, column);

	return value ? strtod(value, nullptr) : 0;
}

/* Adds an item to a list, and frees it. */
static void
line_add(PQExpBuffer line, const char *before, char *item, const char *after)
{
	appendPQExpBuffer(line, "%s%s%s%s", line->len > 0 ? ", " : "", before, item,
					  after);
	free(item);
}

/* The rate is that of the latest samples, in the unit that says most. */
static void
line_add_rate(PQExpBuffer line, const PGresult *row)
{
	static Sample samples[RATE_SAMPLES];
	static long count;
	Sample now = {clock_seconds(), number(row, "ended"), number(row, "rows"),
				  number(row, "bytes")};
	Sample then = samples[count < RATE_SAMPLES ? 0 : count % RATE_SAMPLES];
	double seconds = now.time - then.time;

	samples[count++ % RATE_SAMPLES] = now;
	if (count == 1)
		return;
	if (now.bytes > 0)
		line_add(line, "", text_size(Max(now.bytes - then.bytes, 0) / seconds),
				 "/s");
	else if (now.rows > now.tasks)
		line_add(line, "",
				 text_count(Max(now.rows - then.rows, 0) / seconds, "row"),
				 "/s");
	else
		line_add(line, "",
				 psprintf("%.1f", Max(now.tasks - then.tasks, 0) / seconds),
				 " tasks/s");
}

/* The most important first, since a narrow terminal loses the end. */
static void
line_describe(PQExpBuffer line, const PGresult *row)
{
	line_add(line, "",
			 psprintf("%.0f%%", (double) (int) number(row, "percent")), "");
	line_add_rate(line, row);
	if (query_field(row, 0, "eta"))
		line_add(line, "ETA ", text_duration(number(row, "eta")), "");
	if (number(row, "failed") > 0)
		line_add(line, "", text_count(number(row, "failed"), "failed task"),
				 "");
	if (query_field(row, 0, "waiting_for"))
		line_add(line, "waiting for ",
				 text_safe(query_field(row, 0, "waiting_for")), "");
	line_add(line, "", text_count(number(row, "rows"), "row"), "");
	line_add(line, "", text_count(number(row, "workers"), "worker"), "");
}

static void
bar_draw(const char *label, double percent, const char *text, int columns)
{
	int width = columns >= 4 * BAR_WIDTH ? BAR_WIDTH : BAR_WIDTH / 2;
	int filled = (int) (Min(percent, 100) / 100 * width);
	char bar[BAR_WIDTH + 1] = {};
	char *whole, *clipped;

	memset(bar, '-', width);
	memset(bar, '#', filled);
	whole = psprintf("job %s [%s] %s", label, bar, text);
	clipped = text_clip(whole, columns - 1);
	fprintf(stderr, "\r%s\033[K", clipped);
	bar_is_shown = true;
	free(whole);
	free(clipped);
}

static bool
line_is_due(void)
{
	static double pause = FIRST_LINE_SECONDS;
	static double due;
	double now = clock_seconds();

	if (due == 0)
		due = now + pause;
	if (now < due)
		return false;
	pause = Min(2 * pause, LONGEST_LINE_SECONDS);
	due = now + pause;
	return true;
}

void
progress_show(const char *job, const PGresult *row)
{
	int columns = terminal_width(stderr);
	PQExpBufferData line;

	initPQExpBuffer(&line);
	line_describe(&line, row);
	if (columns)
		bar_draw(job, number(row, "percent"), line.data, columns);
	else if (line_is_due())
		fprintf(stderr, "job %s: %s\n", job, line.data);
	termPQExpBuffer(&line);
}

void
progress_clear(void)
{
	if (bar_is_shown)
		fputs("\r\033[K", stderr);
	bar_is_shown = false;
}

/* What a job has done so far. */
char *
progress_summary(const PGresult *row)
{
	PQExpBuffer line = createPQExpBuffer();

	line_add(line, "", text_count(number(row, "rows"), "row"), "");
	if (number(row, "bytes") > 0)
		line_add(line, "", text_size(number(row, "bytes")), "");
	line_add(line, "", text_count(number(row, "ended"), "task"), "");
	if (number(row, "failed") > 0)
		appendPQExpBuffer(line, " (%.0f failed)", number(row, "failed"));
	line_add(line, "", text_duration(number(row, "seconds")), "");
	return line->data;
}
