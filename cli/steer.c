/*
 * steer.c
 *		fanout pause, resume, cancel, retry and drop
 */
#include "postgres_fe.h"

#include "call.h"
#include "commands.h"
#include "hub.h"
#include "job.h"
#include "link.h"
#include "options.h"
#include "query.h"

#define HAS_SUCCEEDED "state = 'succeeded'"
#define HAS_LOST_PASSWORDS "state IN ('failed', 'cancelled')"

/* The result may be an error. */
static PGresult *
steer(const char *function, const char *job)
{
	Call *call = call_new(function);

	call_add(call, "job", job);
	return call_try(call);
}

static ExitCode
steer_stop(const char *function, const char *job, const char *outcome)
{
	query_check(hub(), steer(function, job));
	if (links_exist(job))
		job_await_tidying(job);
	if (option("json"))
		job_print_json(job);
	else
		printf("job %s %s\n", job, outcome);
	return EXIT_OK;
}

ExitCode
command_pause(char **arguments)
{
	return steer_stop("pause", job_find(arguments[0]), "paused");
}

ExitCode
command_cancel(char **arguments)
{
	return steer_stop("cancel", job_find(arguments[0]), "cancelled");
}

/* Begins the transaction that brings a job back to life. */
static PGresult *
steer_restart(const char *function, const char *job)
{
	call_begin_transaction();
	if (!links_renew(job, job_is(job, HAS_LOST_PASSWORDS)))
		quit(EXIT_CONNECTION);
	return steer(function, job);
}

ExitCode
command_resume(char **arguments)
{
	const char *job =
		arguments[0] ? job_find(arguments[0]) : job_find_unfinished();

	/* After a reboot it goes on with the server, and may succeed at any moment. */
	if (!job_is(job, HAS_SUCCEEDED))
	{
		PGresult *result = steer_restart("resume", job);

		if (PQresultStatus(result) == PGRES_TUPLES_OK)
		{
			call_configure(job);
			return call_commit(job);
		}
		query_script(hub(), "ROLLBACK");
		if (!job_is(job, HAS_SUCCEEDED))
			query_check(hub(), result);
	}
	return call_follow(job);
}

ExitCode
command_retry(char **arguments)
{
	const char *job = job_find(arguments[0]);

	query_check(hub(), steer_restart("retry", job));
	call_configure(job);
	return call_commit(job);
}

static void
drop_call(const char *job)
{
	PQclear(query_run(hub(), "SELECT fanout.drop_job($1, force => $2)",
					  PARAMS(job, option("force") ? "true" : "false")));
}

/* Its links stay until it has tidied up, unless --force gives up on that. */
static void
drop_then_tidy(const char *job)
{
	call_begin_transaction();
	if (!links_renew(job, job_is(job, HAS_LOST_PASSWORDS)) && !option("force"))
		quit(EXIT_CONNECTION);
	drop_call(job);
	query_script(hub(), "COMMIT");
	if (job_await_tidying(job))
		return;
	if (!option("force"))
	{
		complain("warning: job %s is still tidying up, in the background", job);
		return;
	}
	complain("warning: job %s may leave tables behind", job);
	call_begin_transaction();
	links_release(job);
	query_script(hub(), "COMMIT");
}

ExitCode
command_drop(char **arguments)
{
	const char *job = job_find(arguments[0]);

	if (!option("force") && job_is(job, "state IN ('pending', 'running')"))
		fail(EXIT_REFUSED, "job %s is running; cancel it, or use --force", job);
	if (links_exist(job))
		drop_then_tidy(job);
	else
		drop_call(job);
	printf(option("json") ? "{\"id\": %s, \"state\": \"dropped\"}\n"
						  : "job %s dropped\n",
		   job);
	return EXIT_OK;
}
