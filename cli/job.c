/*
 * job.c
 *		Finding and describing a job.
 */
#include "postgres_fe.h"

#include "hub.h"
#include "job.h"
#include "link.h"
#include "query.h"
#include "text.h"

constexpr int TIDY_SECONDS = 10;

#define OWN_JOBS                                                               \
	"SELECT max(id) FROM fanout.jobs"                                          \
	" WHERE parent IS NULL AND pg_get_userbyid(owner) = current_user"

/* NULL stands for the role's latest. */
char *
job_find(const char *id_or_name)
{
	char *job;

	if (!id_or_name)
	{
		if (!(job = query_value(hub(), OWN_JOBS, NO_PARAMS)))
			fail(EXIT_REFUSED, "there are no jobs");
	}
	else if (!*id_or_name || id_or_name[strspn(id_or_name, "0123456789")])
		job = query_value(hub(), "SELECT fanout.job($1)", PARAMS(id_or_name));
	else if (!(job = query_value(hub(),
								 "SELECT id FROM fanout.jobs WHERE id = $1",
								 PARAMS(id_or_name))))
		fail(EXIT_REFUSED, "job %s does not exist", id_or_name);
	return job;
}

/* The latest that has neither succeeded nor been cancelled, or else the latest. */
char *
job_find_unfinished(void)
{
	char *job =
		query_value(hub(),
					OWN_JOBS " AND state NOT IN ('succeeded', 'cancelled')",
					NO_PARAMS);

	return job ? job : job_find(nullptr);
}

/* Whether its row in fanout.jobs meets an SQL condition. */
bool
job_is(const char *job, const char *condition)
{
	char *sql = psprintf("SELECT %s FROM fanout.jobs WHERE id = $1", condition);
	bool is = query_is_true(hub(), sql, PARAMS(job));

	free(sql);
	return is;
}

/*
 * Afterwards its password can go.  Returns false if it takes long, and a later
 * sweep must see to that.  The job may have been dropped.
 */
bool
job_await_tidying(const char *job)
{
	double deadline = clock_seconds() + TIDY_SECONDS;

	for (long pause = 1000;
		 job_is(job, "tidying") || links_serve_dropped(hub(), nullptr, job);
		 pause = Min(pause + pause / 4, 100000))
	{
		if (clock_seconds() > deadline)
			return false;
		pg_usleep(pause);
	}
	return true;
}

/* The first failed tasks, its children's included. */
PGresult *
job_failures(const char *job, int limit)
{
	return query_run(
		hub(),
		JOB_FAMILY
		"SELECT t.job, t.id AS task, label, error_code AS code,"
		"       concat_ws('. ', error_message, error_detail) AS error"
		" FROM fanout.tasks t"
		" WHERE t.job = ANY (ARRAY(TABLE family)) AND state = 'failed'"
		" ORDER BY 1, 2 LIMIT $2",
		PARAMS(job, psprintf("%d", limit)));
}

void
job_print_json(const char *job)
{
	char *json =
		query_value(hub(),
					"SELECT " JOB_JSON("j") " FROM fanout.jobs j WHERE id = $1",
					PARAMS(job));

	puts(json ? text_safe(json) : "null");
}
