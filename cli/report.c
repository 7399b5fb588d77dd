/*
 * report.c
 *	  A job as one self-contained HTML page: its summary and its tables.
 *
 * All parts read one snapshot. Each leaves the counting to the server and cuts
 * long texts, so that the page's size does not grow with the job's.
 */
#include "postgres_fe.h"

#include "fail.h"
#include "query.h"
#include "report.h"
#include "report_page.h"

/*
 * The tables' statistics may be older than the job, so the planner is kept from
 * plans that suit only a few tasks.
 */
static const char *const setup[] = {
	"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY",
	"SET LOCAL search_path = pg_catalog, pg_temp",
	"SET LOCAL enable_nestloop = off",
	"SET LOCAL enable_sort = off",
	"SET LOCAL jit = off",
	"SET LOCAL work_mem = '64MB'",
};

/* A list of jobs or tasks. The query's $1 is the family. */
typedef struct Table
{
	const char *sql;
	const char *head; /* filled from the first row */
	const char *row;
} Table;

static const char job_sql[] =
	"WITH RECURSIVE later AS MATERIALIZED ("
	"  SELECT id, parent FROM fanout.jobs WHERE parent >= $1::bigint"
	"), family (id) AS ("
	"  SELECT $1::bigint"
	"  UNION SELECT later.id FROM later JOIN family ON parent = family.id) "
	"SELECT id, name, kind, owner, parent, state, server, waiting_for,"
	"  tasks, succeeded, nullif(failed, 0) AS failed, rows,"
	"  nullif(skipped, 0) AS skipped, nullif(pending, 0) AS pending,"
	"  pg_size_pretty(bytes) AS bytes, error_code, error,"
	"  CASE WHEN pending > 0 THEN percent END AS percent,"
	"  CASE WHEN pending > 0 THEN date_part('epoch', eta) END AS eta,"
	"  CASE WHEN kind = 'flow' THEN statement END AS flow,"
	"  CASE WHEN kind = 'flow' THEN NULL"
	"       WHEN length(statement) > 4000 THEN left(statement, 4000) || '...'"
	"       ELSE statement END AS statement,"
	"  (SELECT string_agg(key || ' = ' || left(value, 200), ', ')"
	"   FROM jsonb_each_text(settings)) AS settings,"
	"  to_char(submitted_at, 'YYYY-MM-DD HH24:MI:SS TZ') AS submitted,"
	"  to_char(now(), 'YYYY-MM-DD HH24:MI:SS TZ') AS now,"
	"  date_part('epoch', coalesce(finished_at, now()) - started_at) AS seconds,"
	"  ARRAY(TABLE family) AS family,"
	"  (SELECT count(*) - 1 FROM family) AS descendants "
	"FROM fanout.jobs WHERE id = $1::bigint";

static const char head[] =
	"<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
	"<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
	"<meta http-equiv='Content-Security-Policy'"
	" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	"<title>Job {id}[: {name}] ({state})</title>\n";

static const char summary[] =
	"</head><body>\n<header><h1>Job {id}[ <bdi>{name}</bdi>]"
	" <span class='state {state}'>{state}</span></h1>\n"
	"<p>{kind}[ <bdi>{flow}</bdi>][ on <bdi>{server}</bdi>],"
	" submitted by <bdi>{owner}</bdi>"
	"[ in job {parent}] at {submitted}[ &middot; {settings}]</p></header>\n"
	"[<p class='note failed'><b>{error_code}</b> {error}</p>\n]"
	"[<p class='note waiting'>Waiting for {waiting_for}</p>\n]"
	"<dl class='figures'>"
	"[<div><dt>Elapsed</dt><dd>{@seconds}</dd></div>]"
	"<div><dt>Tasks</dt><dd>{#tasks}</dd></div>"
	"<div><dt>Succeeded</dt><dd>{#succeeded}</dd></div>"
	"[<div class='failed'><dt>Failed</dt><dd>{#failed}</dd></div>]"
	"[<div><dt>Skipped</dt><dd>{#skipped}</dd></div>]"
	"[<div><dt>Pending</dt><dd>{#pending}</dd></div>]"
	"<div><dt>Rows</dt><dd>{#rows}</dd></div>"
	"[<div><dt>Read</dt><dd>{bytes}</dd></div>]"
	"[<div><dt>Done</dt><dd>{percent}%</dd></div>]"
	"[<div><dt>Time left</dt><dd>{@eta}</dd></div>]"
	"</dl>\n"
	"[<pre class='statement'>{statement}</pre>\n]";

/* A few of each SQLSTATE, so that a common error does not hide a rare one. */
static const Table failures = {
	"SELECT job, id, left(label, 200) AS label, state, attempts, error_code,"
	"  left(error_message, 1000) AS message, left(error_hint, 1000) AS hint,"
	"  left(error_detail, 1000) AS detail, left(error_context, 1000) AS context,"
	"  CASE WHEN place = 5 THEN nullif(alike - place, 0) END AS more, total "
	"FROM (SELECT *, count(*) OVER () AS total,"
	"        count(*) OVER (PARTITION BY error_code) AS alike,"
	"        row_number() OVER (PARTITION BY error_code ORDER BY job, id) AS place"
	"      FROM fanout.tasks"
	"      WHERE job = ANY ($1::bigint[]) AND error_code IS NOT NULL) t "
	"WHERE place <= 5 ORDER BY alike DESC, error_code, place LIMIT 50",

	"<section id='failures'><h2>Failures</h2>"
	"<p>Tasks whose latest attempt failed: {#total}</p>\n<table><thead><tr>"
	"<th>Job<th>Task<th>Label<th>State<th class='n'>Attempts<th>Error",

	"<tr><td>{job}<td>{id}<td class='label'>{label}"
	"<td><span class='state {state}'>{state}</span><td class='n'>{#attempts}"
	"<td class='error'><b>{error_code}</b> {message}"
	"[<small>Detail: {detail}</small>][<small>Hint: {hint}</small>]"
	"[<details><summary>Context</summary><pre>{context}</pre></details>]"
	"[<tr><td colspan='5'><td><small>and {#more} more with {error_code}</small>]"};

/* A second look at ten tasks costs less than the labels of all. */
static const Table slowest = {
	"WITH slow AS MATERIALIZED ("
	"  SELECT job, id, state, worker, attempts, rows, " TASK_SECONDS
	"    AS seconds" FROM_TIMED_TASKS " ORDER BY seconds DESC LIMIT 10"
	"), named AS ("
	"  SELECT job, id, left(label, 200) AS label FROM fanout.tasks"
	"  WHERE job = ANY (ARRAY(SELECT DISTINCT job FROM slow))"
	"    AND id = ANY (ARRAY(SELECT id FROM slow))) "
	"SELECT *, round(100 * seconds / nullif(max(seconds) OVER (), 0)) AS share "
	"FROM slow JOIN named USING (job, id) ORDER BY seconds DESC",

	"<section id='slowest'><h2>Slowest tasks</h2>\n<table><thead><tr>"
	"<th>Job<th>Task<th>Label<th>State<th class='n'>Worker<th class='n'>Attempts"
	"<th class='n'>Rows<th class='n'>Time<th>",

	"<tr><td>{job}<td>{id}<td class='label'>{label}"
	"<td><span class='state {state}'>{state}</span><td class='n'>{worker}"
	"<td class='n'>{#attempts}<td class='n'>{#rows}<td class='n'>{@seconds}"
	"<td class='meter'>[<i style='width:{share}%' class='{state}'></i>]"};

static const Table children = {
	"SELECT id, parent, kind, left(coalesce(name, statement), 200) AS label,"
	"  state, tasks, failed, rows, count(*) OVER () AS total,"
	"  date_part('epoch', coalesce(finished_at, now()) - started_at) AS seconds "
	"FROM fanout.jobs WHERE parent = ANY ($1::bigint[]) "
	"ORDER BY state = 'succeeded', seconds DESC NULLS LAST, id LIMIT 20",

	"<section id='children'><h2>Child jobs</h2>"
	"<p>{#total} in all; those that have not succeeded, then the slowest</p>\n"
	"<table><thead><tr><th>Job<th>Parent<th>Kind<th>Name or statement<th>State"
	"<th class='n'>Tasks<th class='n'>Failed<th class='n'>Rows<th class='n'>Time",

	"<tr><td>{id}<td>{parent}<td>{kind}<td class='label'>{label}"
	"<td><span class='state {state}'>{state}</span><td class='n'>{#tasks}"
	"<td class='n'>{#failed}<td class='n'>{#rows}<td class='n'>{@seconds}"};

/* A table without rows is left out. */
static void
report_table(const Page *page, const Table *table)
{
	PGresult *rows = query_run(page->conn, table->sql, 1, &page->family);

	if (PQntuples(rows) > 0)
	{
		page_fill(page, table->head, (Record){rows, 0});
		page_print(page, "<tbody>\n");
		foreach_record(record, rows)
		{
			page_fill(page, table->row, record);
			page_print(page, "\n");
		}
		page_print(page, "</table></section>\n");
	}
	PQclear(rows);
}

static void
report_body(const Page *page, Record job)
{
	const char *kind = record_text(job, "kind");

	page_fill(page, summary, job);
	report_table(page, &failures);
	if (strcmp(kind, "flow") == 0)
		report_flow(page);
	if (strcmp(kind, "queue") == 0)
		page_print(page,
				   "<p class='note pending'>A queue lists only its recent "
				   "requests, and under a backlog not the shortest. "
				   "What follows shows those.</p>\n");
	report_timeline(page,
					(strcmp(kind, "split") == 0 || strcmp(kind, "copy") == 0) &&
						record_number(job, "rows") > 0);
	report_table(page, &slowest);
	report_table(page, &children);
	page_fill(page, "<footer>pg_fanout, as of {now}</footer></body></html>\n",
			  job);
}

void
report_write(PGconn *conn, long long job, FILE *out)
{
	char id[32];
	Page page = {.conn = conn, .out = out, .job = id};
	PGresult *jobs;
	Record record;

	snprintf(id, sizeof(id), "%lld", job);
	for (size_t i = 0; i < lengthof(setup); i++)
		PQclear(query_run(conn, setup[i], 0, nullptr));
	jobs = query_run(conn, job_sql, 1, &page.job);
	if (PQntuples(jobs) == 0)
		fail(EXIT_REFUSED, "job %lld does not exist", job);

	record = (Record){jobs, 0};
	page.family = record_text(record, "family");
	page.descendants = (int) record_number(record, "descendants");
	page_fill(&page, head, record);
	page_print(&page, "<style>\n%s</style>", report_style);
	report_body(&page, record);

	PQclear(jobs);
	PQclear(query_run(conn, "COMMIT", 0, nullptr));
}
