/*
 * continuity.c
 *		Noticing that another server may have done more for a job than we know.
 *
 * A task that has no mark there is taken not to have run.  That holds only while
 * our tables have seen all that became of the job.  A promoted standby or a restored
 * database may be behind an original that finished it, and removed the marks.  And
 * another role there has another table of marks.
 *
 * So a job is stamped with its timeline and that role.  Where the stamp no longer
 * fits, the marks must show that they are complete.  Otherwise the job stops, and
 * only a user's resume in answer to this very stop stamps it anew.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "engine/attempt.h"
#include "engine/continuity.h"
#include "engine/site.h"
#include "errcodes.h"
#include "remote/mark.h"
#include "remote/server.h"

constexpr int MARKS_TO_TRY = 1000;

char *
continuity_stamp(const Job *job)
{
	char *timeline = psprintf("timeline %u", GetWALInsertionTimeLine());

	return job->server ? psprintf("%s, role \"%s\"", timeline,
								  server_user(job->server, job->owner))
					   : timeline;
}

/* The detail of a stop, by which a resume knows what the user was told. */
static char *
doubt_describe(const Job *job)
{
	return psprintf(
		"Since the job was submitted, this database was restored or promoted, "
		"or the user mapping has come to name another role (now %s).",
		continuity_stamp(job));
}

/* Our own attempt has deleted the row of its task, which may be NULL. */
static bool
task_is_left(const Job *job, const Task *own, int64 id, Task *task)
{
	if (!own || own->id != id)
		return task_find(job, id, task);
	*task = *own;
	return true;
}

/* Is there one for a task that we do not know, or in a later round than ours? */
static bool
marks_are_ahead(const Job *job, const Task *own, const Site *site)
{
	List *rows =
		site_catalog(site,
					 "SELECT task, round %s AND (task > " INT64_FORMAT
					 " OR round > 0)",
					 marks_of_job(site_remote(site), job->uuid), job->tasks);
	Job *current = job_find(job->id);
	ListCell *cell;

	foreach (cell, current ? rows : NIL)
	{
		char **row = lfirst(cell);
		Task task;

		if (as_number(row[0]) > current->tasks ||
			(task_is_left(job, own, as_number(row[0]), &task) &&
			 as_number(row[1]) > task.token))
			return true;
	}
	return false;
}

/* Whoever removes marks begins with those of the first tasks that are done. */
static bool
marks_are_complete(const Job *job, const Task *own, const Site *site)
{
	ListCell *cell;
	Task task;

	foreach (cell, site_catalog(site, "SELECT task %s ORDER BY task LIMIT %d",
								marks_of_job(site_remote(site), job->uuid),
								MARKS_TO_TRY))
	{
		int64 id = as_number(((char **) lfirst(cell))[0]);

		if (id > 0 && id <= job->tasks && !task_is_left(job, own, id, &task))
			return true;
	}
	return false;
}

/*
 * In a worker, outside any transaction there: before a task trusts the marks.  Of
 * one that is not atomic they say nothing.
 */
void
continuity_require(const Job *job, const Task *task, const char *server,
				   bool atomic)
{
	static List *vouched; /* stamps and servers, in TopMemoryContext */
	char *stamp = continuity_stamp(job);
	Site site = {.server = server};
	MemoryContext outer;

	if (string_equal(stamp, job->stamp))
		return;
	stamp = psprintf("%s %s", stamp, quote_identifier(server));
	if (atomic && strings_contain(vouched, stamp))
		return;

	if (!atomic || !marks_are_complete(job, task, &site) ||
		marks_are_ahead(job, task, &site))
		ereport(
			ERROR, errcode(ERRCODE_FANOUT_JOB_STOPS),
			errmsg("cannot tell which tasks have run on server \"%s\"", server),
			errdetail_internal("%s", doubt_describe(job)),
			errhint(
				"Look at each server that the job writes to.  If the tasks that are "
				"pending here have not run there, call fanout.resume."));

	outer = MemoryContextSwitchTo(TopMemoryContext);
	vouched = lappend(vouched, pstrdup(stamp));
	MemoryContextSwitchTo(outer);
}

/*
 * Does a resume now give the user's word?  Not if the job has stopped for another
 * reason, nor if more has changed since, nor if it is a task that resumes it.
 */
bool
continuity_is_vouched_for(const Job *job)
{
	return job->failure.code == ERRCODE_FANOUT_CANNOT_RESUME && job->uuid &&
		   job->database == MyDatabaseId && !current_attempt &&
		   string_equal(job->failure.detail, doubt_describe(job));
}

/* In any process: do the marks on the job's server prove that we are behind? */
bool
continuity_is_broken(const Job *job)
{
	bool ahead;
	int security;
	Oid user;

	/* The marks are in the table of the role that the owner is mapped to. */
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(job->owner, security | SECURITY_LOCAL_USERID_CHANGE);
	ahead = marks_are_ahead(job, nullptr, &(Site){.server = job->server});
	SetUserIdAndSecContext(user, security);
	return ahead;
}
