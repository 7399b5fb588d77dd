/*
 * follow.c
 *		Waiting for a job, and saying how it went.
 */
#include "postgres_fe.h"

#include <signal.h>

#include "follow.h"
#include "hub.h"
#include "job.h"
#include "link.h"
#include "options.h"
#include "progress.h"
#include "query.h"
#include "table.h"
#include "text.h"

#define TICK_SECONDS 0.2
constexpr int FAILURES_SHOWN = 3;

static volatile sig_atomic_t interrupted;

static void
on_interrupt(int number)
{
	interrupted = true;
}

/* A second Ctrl-C ends the command at once. */
void
follow_catch_interrupt(void)
{
	struct sigaction action = {.sa_handler = on_interrupt,
							   .sa_flags = SA_RESETHAND | SA_RESTART};

	sigaction(SIGINT, &action, nullptr);
}

static bool
state_is(const PGresult *row, const char *state)
{
	return strcmp(query_field(row, 0, "state"), state) == 0;
}

static bool
is_under_way(const PGresult *row)
{
	return state_is(row, "pending") || state_is(row, "running");
}

static PGresult *
follow_look(const char *job)
{
	PGresult *row;

	while (!(row = progress_fetch(job)))
	{
		progress_clear();
		if (PQstatus(hub()) == CONNECTION_OK)
			fail(EXIT_REFUSED, "%s", PQerrorMessage(hub()));
		hub_reconnect();
	}
	if (PQntuples(row) == 0)
	{
		progress_clear();
		fail(EXIT_JOB_STOPPED, "job %s was dropped", job);
	}
	return row;
}

/*
 * fanout.wait returns as soon as the job stops.  It also returns early for an
 * open queue, on a standby and for a job that we may only see.
 */
static PGresult *
follow_tick(const char *job)
{
	double end = clock_seconds() + TICK_SECONDS;
	PGresult *row;

	PQclear(query_try(hub(), "CALL fanout.wait($1, $2, raise_error => false)",
					  PARAMS(job, CppAsString2(TICK_SECONDS))));
	row = follow_look(job);
	if (is_under_way(row) && !interrupted)
		pg_usleep((long) ((end - clock_seconds()) * 1e6));
	return row;
}

static void
follow_explain_failure(const char *job, const PGresult *row)
{
	PGresult *failures = job_failures(job, FAILURES_SHOWN);

	if (query_field(row, 0, "error") && PQntuples(failures) == 0)
		complain("%s", query_field(row, 0, "error"));
	for (int i = 0; i < PQntuples(failures); i++)
	{
		const char *label = query_field(failures, i, "label");

		complain("task %s%s: %s", query_field(failures, i, "task"),
				 label ? psprintf(", %s", text_clip(text_safe(label), 80)) : "",
				 query_field(failures, i, "error"));
	}
}

static ExitCode
follow_conclude(const char *job, const PGresult *row)
{
	const char *state = query_field(row, 0, "state");

	if (!is_under_way(row) && links_exist(job))
		job_await_tidying(job);
	if (state_is(row, "failed"))
		follow_explain_failure(job, row);
	if (option("json"))
		job_print_json(job);
	else
		printf("job %s %s: %s\n", job,
			   text_color(stdout, table_state_color(state), state),
			   progress_summary(row));
	if (state_is(row, "succeeded"))
		return EXIT_OK;

	fflush(stdout);
	fprintf(stderr, "To go on: %s\n",
			text_safe(
				hub_command(is_under_way(row) ? "watch" : "resume", job)));
	if (state_is(row, "failed"))
		return EXIT_JOB_FAILED;
	return interrupted ? EXIT_INTERRUPTED : EXIT_JOB_STOPPED;
}

/* Ctrl-C pauses a job that is ours.  Of any other it only ends the watching. */
ExitCode
follow(const char *job, bool is_ours)
{
	PGresult *row;

	while (is_under_way(row = follow_tick(job)) && !interrupted)
	{
		if (!option("quiet"))
			progress_show(job, row);
		PQclear(row);
	}
	progress_clear();

	/* It may have ended meanwhile. */
	if (is_under_way(row) && is_ours)
	{
		PQclear(query_try(hub(), "SELECT fanout.pause($1)", PARAMS(job)));
		row = follow_look(job);
	}
	return follow_conclude(job, row);
}
