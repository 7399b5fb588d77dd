/*
 * inspect.c
 *		fanout jobs, show, watch and report
 */
#include "postgres_fe.h"

#include "commands.h"
#include "follow.h"
#include "hub.h"
#include "job.h"
#include "options.h"
#include "query.h"
#include "report.h"
#include "table.h"
#include "text.h"

constexpr int FAILURES_SHOWN = 10;

#define LISTED_JOBS                                                                 \
	" FROM fanout.jobs j"                                                           \
	" WHERE id = ANY (ARRAY(SELECT id FROM fanout.jobs"                             \
	"                       WHERE $1 OR (parent IS NULL AND finished_at IS NULL)"   \
	"                       UNION (SELECT id FROM fanout.jobs WHERE parent IS NULL" \
	"                              ORDER BY id DESC LIMIT 20)))"

#define RUNNING_TASKS                                                                       \
	"SELECT job, task, pid, date_trunc('second', greatest(now() - since, '0')) AS running," \
	"       concat_ws(' ', wait_event, 'blocked by ' ||"                                    \
	"                 nullif(array_to_string(blocked_by, ', '), '')) AS waiting"            \
	" FROM fanout.workers WHERE job IN (TABLE family) AND task IS NOT NULL"                 \
	" ORDER BY since"

ExitCode
command_jobs(char **arguments)
{
	const char *all = option("all") ? "true" : "false";

	if (option("json"))
		puts(text_safe(query_value(hub(),
								   "SELECT coalesce(jsonb_agg(" JOB_JSON(
									   "j") " ORDER BY id), '[]')" LISTED_JOBS,
								   PARAMS(all))));
	else
		table_print(
			query_run(
				hub(),
				"SELECT id, kind, state, percent, rows, failed,"
				"       date_trunc('second', eta) AS eta,"
				"       concat_ws(': ', name, 'waiting for ' || waiting_for,"
				"                 left(statement, 200)) AS job" LISTED_JOBS
				" ORDER BY id",
				PARAMS(all)),
			nullptr);
	return EXIT_OK;
}

static void
show_json(const char *job)
{
	puts(text_safe(query_value(
		hub(),
		JOB_FAMILY "SELECT coalesce((SELECT " JOB_JSON(
			"j") " FROM fanout.jobs j WHERE id = $1), '{}')"
				 " || jsonb_build_object("
				 "  'running', ARRAY(SELECT w FROM fanout.workers w"
				 "                   WHERE job IN (TABLE family) AND task IS NOT NULL),"
				 "  'failures', ARRAY(SELECT t FROM fanout.tasks t"
				 "                    WHERE job = ANY (ARRAY(TABLE family)) AND state = 'failed'"
				 "                    ORDER BY job, id LIMIT 1000))",
		PARAMS(job))));
}

ExitCode
command_show(char **arguments)
{
	const char *job = job_find(arguments[0]);

	if (option("json"))
	{
		show_json(job);
		return EXIT_OK;
	}
	table_print_fields(query_run(
		hub(),
		"SELECT id AS job, name, kind, state, owner, parent, server, statement,"
		"       nullif(settings, '{}') AS settings, percent || '%' AS done,"
		"       format('%s: %s succeeded, %s failed, %s skipped, %s pending',"
		"              tasks, succeeded, failed, skipped, pending) AS tasks, rows,"
		"       pg_size_pretty(bytes) || ' of ' || pg_size_pretty(total_bytes) AS bytes,"
		"       nullif(workers, 0) AS workers, date_trunc('second', eta) AS eta,"
		"       waiting_for AS \"waiting for\","
		"       date_trunc('second', submitted_at) AS submitted,"
		"       date_trunc('second', finished_at) AS finished,"
		"       concat(error, ' (') || error_code || ')' AS error"
		" FROM fanout.jobs WHERE id = $1",
		PARAMS(job)));
	table_print(
		query_run(
			hub(),
			"SELECT id, state, percent, rows, server, waiting_for AS \"waiting for\""
			" FROM fanout.jobs WHERE parent = $1"
			" ORDER BY state = 'succeeded', id LIMIT 20",
			PARAMS(job)),
		"Child jobs");
	table_print(query_run(hub(), JOB_FAMILY RUNNING_TASKS, PARAMS(job)),
				"Running tasks");
	table_print(job_failures(job, FAILURES_SHOWN), "First failed tasks");
	return EXIT_OK;
}

ExitCode
command_watch(char **arguments)
{
	const char *job = job_find(arguments[0]);

	follow_catch_interrupt();
	return follow(job, false);
}

ExitCode
command_report(char **arguments)
{
	const char *path = option("output");
	bool is_piped = path && strcmp(path, "-") == 0;
	const char *job;
	FILE *out;

	if (is_piped && option("json"))
		fail(EXIT_USAGE, "--json and --output - cannot be used together");
	job = job_find(arguments[0]);
	if (!path)
		path = psprintf("fanout-%s.html", job);
	if (!(out = is_piped ? stdout : fopen(path, "w")))
		fail(EXIT_SYSTEM, "could not create \"%s\": %m", path);
	report_write(hub(), strtoll(job, nullptr, 10), out);
	if (is_piped)
		return EXIT_OK;
	if (ferror(out) || fclose(out) != 0)
		fail(EXIT_SYSTEM, "could not write \"%s\": %m", path);

	if (option("json"))
		printf("{\"id\": %s, \"file\": %s}\n", job, table_json_string(path));
	else
		puts(text_safe(path));
	return EXIT_OK;
}
