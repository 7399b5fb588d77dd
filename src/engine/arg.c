/*
 * arg.c
 *		Reading the arguments of our SQL functions.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "engine/arg.h"
#include "engine/engine.h"
#include "engine/tidy.h"

constexpr int MAX_NAME_BYTES = 1000;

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
		return nullptr;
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
	if (job_needs_tidying(job_require_own(job_find(id), id)))
		tidy_interrupt(id);
	return job_require_own(job_lock(id), id);
}
