/*
 * engine.c
 *		Setting the engine up, and the checks that SQL functions begin with.
 */
#include "postgres.h"

#include <sched.h>

#include "access/xlog.h"
#include "miscadmin.h"
#include "postmaster/postmaster.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "engine/engine.h"
#include "engine/launcher.h"
#include "engine/shared.h"
#include "engine/stop.h"
#include "engine/utility.h"
#include "engine/wakeup.h"

#define MAX_NAME_BYTES 1000

int fanout_max_workers = 64;
int fanout_keep_history = 7 * HOURS_PER_DAY * MINS_PER_HOUR;

void
engine_init(void)
{
	DefineCustomIntVariable("fanout.max_workers",
							"Sets the most workers for all jobs together.",
							"max_worker_processes must leave room for them.",
							&fanout_max_workers, fanout_max_workers, 1, 10000,
							PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("fanout.keep_history",
							"Sets how long work that succeeded stays listed.",
							NULL, &fanout_keep_history, fanout_keep_history, 0,
							INT_MAX / 60, PGC_SIGHUP, GUC_UNIT_MIN, NULL, NULL,
							NULL);
	MarkGUCPrefixReserved("fanout");

	shared_init();
	stop_init();
	wakeup_init();
	utility_init();
	if (!IsBinaryUpgrade)
		launcher_register();
}

int
engine_cores(void)
{
	static int cores;
	cpu_set_t set;

	if (cores == 0)
		cores =
			sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
	return cores;
}

void
engine_require(void)
{
	const char *others = shared_preload_libraries_string;

	if (!shared)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("pg_fanout must be loaded through "
					   "shared_preload_libraries"),
				errhint("Add the line shared_preload_libraries = "
						"'%s%spg_fanout' to postgresql.conf, and restart the "
						"server.",
						superuser() ? others : "",
						superuser() && others[0] ? ", " : ""));
}

void
engine_require_primary(const char *function)
{
	engine_require();
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("cannot execute %s on a standby", function),
				errhint("Jobs run on the primary."));
}

void
engine_require_writable(const char *function)
{
	engine_require_primary(function);
	PreventCommandIfReadOnly(function);

	/* As in a maintenance command that runs a table owner's function. */
	if (InSecurityRestrictedOperation())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot execute %s within security-restricted operation",
					   function));
}

Datum
arg_required(FunctionCallInfo fcinfo, int position, const char *name)
{
	if (PG_ARGISNULL(position))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not be null", name));
	return PG_GETARG_DATUM(position);
}

char *
arg_text(FunctionCallInfo fcinfo, int position, const char *name)
{
	return TextDatumGetCString(arg_required(fcinfo, position, name));
}

char *
arg_text_or_null(FunctionCallInfo fcinfo, int position)
{
	if (PG_ARGISNULL(position))
		return NULL;
	return TextDatumGetCString(PG_GETARG_DATUM(position));
}

/* The name of a job, a flow or a step, which must fit in an index. */
char *
arg_name(FunctionCallInfo fcinfo, int position, const char *name)
{
	char *text = arg_text(fcinfo, position, name);

	if (!text[0] || strlen(text) > MAX_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must have from 1 to %d bytes", name,
					   MAX_NAME_BYTES));
	return text;
}

ArrayType *
arg_list(FunctionCallInfo fcinfo, int position, const char *name)
{
	ArrayType *array = DatumGetArrayTypeP(arg_required(fcinfo, position, name));

	if (ARR_NDIM(array) > 1 || array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a one-dimensional array without nulls",
					   name));
	return array;
}

/* To the caller, another role's job does not exist. */
Job *
job_require_own(Job *job, int64 id)
{
	if (!job || !has_privs_of_role(GetUserId(), job->owner))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("job " INT64_FORMAT " does not exist", id));
	return job;
}

/* The job that the first argument names, for a function that changes it. */
Job *
arg_job_locked(FunctionCallInfo fcinfo, const char *function)
{
	int64 id;

	engine_require_writable(function);
	id = DatumGetInt64(arg_required(fcinfo, 0, "job"));
	job_require_own(job_find(id), id);
	return job_require_own(job_lock(id), id);
}

/* Completes "job 1 ...". */
const char *
job_state_name(const Job *job)
{
	switch ((JobState) job->state)
	{
		case JOB_PENDING:
			return "is pending";
		case JOB_RUNNING:
			return "is running";
		case JOB_PAUSED:
			return "is paused";
		case JOB_SUCCEEDED:
			return "has succeeded";
		case JOB_FAILED:
			return "has failed";
		case JOB_CANCELLED:
			return "was cancelled";
		case JOB_DROPPED:
			break;
	}
	return "was dropped";
}
