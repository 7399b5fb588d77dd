/*
 * define.c
 *		Making, changing, granting and closing a queue.
 */
#include "postgres.h"

#include "catalog/pg_tablespace.h"
#include "catalog/pg_type.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "compat.h"
#include "engine/arg.h"
#include "engine/engine.h"
#include "engine/lifecycle.h"
#include "engine/progress.h"
#include "engine/submit.h"
#include "engine/wakeup.h"
#include "kinds/kinds.h"
#include "kinds/queue/queue.h"
#include "store/grant.h"

/* Sets the statement or a callback, if that is what the name stands for. */
static bool
queue_set_statement(Job *job, const char *name, const char *text,
					Footprint *footprint)
{
	int count = job_count_params(job);
	Oid *types = palloc((count + ERROR_PARAMS) * sizeof(Oid));

	for (int i = 0; i < count + ERROR_PARAMS; i++)
		types[i] = i < count ? job_param_types(job)[i] : TEXTOID;

	if (strcmp(name, "statement") == 0)
	{
		if (!text)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("statement must not be null"));
		check_statement(text, types, count, job->atomic, footprint);
		job->statement = pstrdup(text);
		return true;
	}

	if (strcmp(name, "on_error") == 0)
		count += ERROR_PARAMS;
	else if (strcmp(name, "on_success") != 0)
		return false;
	if (text)
		check_statement(text, types, count, !job_spec(job, "callbacks_commit"),
						footprint);
	job_set_spec(job, name, text);
	return true;
}

bool
queue_configure(Job *job, const char *setting, const char *value)
{
	Footprint footprint;

	footprint_init(&footprint);
	return queue_set_statement(job, setting, value, &footprint);
}

static void
queue_set_key(Job *job, FunctionCallInfo fcinfo, int argument, const char *name)
{
	ArrayType *array =
		PG_ARGISNULL(argument) ? nullptr : arg_list(fcinfo, argument, name);
	StringInfoData text;

	initStringInfo(&text);
	for (int i = 0; i < array_count(array); i++)
	{
		int32 position = ((int32 *) ARR_DATA_PTR(array))[i];

		if (position < 1 || position > job_count_params(job))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s names argument %d, but a request has %d", name,
						   position, job_count_params(job)));
		appendStringInfo(&text, "%s%d", i > 0 ? "," : "", position);
	}
	if (text.len > 0)
		job_set_spec(job, name, psprintf("{%s}", text.data));
}

static void
queue_place(Job *job, const char *tablespace)
{
	Oid oid = get_tablespace_oid(tablespace, false);

	if (oid != MyDatabaseTableSpace &&
		object_aclcheck(TableSpaceRelationId, oid, GetUserId(), ACL_CREATE) !=
			ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLESPACE, tablespace);
	job_set_spec(job, "tablespace", tablespace);
	task_create_table(job, tablespace);
	lifecycle_save(job);
}

PG_FUNCTION_INFO_V1(fanout_create_queue);
Datum
fanout_create_queue(PG_FUNCTION_ARGS)
{
	Submission *submission = submit_begin(&queue_kind, fcinfo, 0);
	Footprint *footprint = &submission->footprint;
	Job *job = &submission->job;
	ArrayType *types = arg_list(fcinfo, 2, "types");

	footprint_add(footprint, arg_text(fcinfo, 0, "queue"), NIL);
	job->types =
		arguments_types((Oid *) ARR_DATA_PTR(types), array_count(types));
	job->tasks = NO_COUNT;
	job->atomic = DatumGetBool(arg_required(fcinfo, 7, "atomic"));
	if (DatumGetBool(arg_required(fcinfo, 8, "callbacks_commit")))
		job_set_spec(job, "callbacks_commit", "true");

	queue_set_statement(job, "statement", arg_text_or_null(fcinfo, 1),
						footprint);
	queue_set_statement(job, "on_success", arg_text_or_null(fcinfo, 3),
						footprint);
	queue_set_statement(job, "on_error", arg_text_or_null(fcinfo, 4),
						footprint);
	queue_set_key(job, fcinfo, 5, "order_by");
	queue_set_key(job, fcinfo, 6, "unique_by");

	if (submit_job(submission))
	{
		if (!PG_ARGISNULL(9))
			queue_place(job, NameStr(*PG_GETARG_NAME(9)));
		submit_end(submission);
	}
	PG_RETURN_INT64(job->id);
}

static void
queue_set_grant(FunctionCallInfo fcinfo, const char *function, bool granted)
{
	Oid role;
	Job *job;

	engine_require_writable(function);
	job = queue_find(arg_text(fcinfo, 0, "queue"), false);
	job = job_require_own(job_lock(job->id), job->id);
	role = DatumGetObjectId(arg_required(fcinfo, 1, "role"));
	if (granted)
		GetUserNameFromId(role, false);
	grant_set(job->id, role, granted);
	job_invalidate();
}

PG_FUNCTION_INFO_V1(fanout_grant_queue);
Datum
fanout_grant_queue(PG_FUNCTION_ARGS)
{
	queue_set_grant(fcinfo, "fanout.grant_queue()", true);
	PG_RETURN_VOID();
}

PG_FUNCTION_INFO_V1(fanout_revoke_queue);
Datum
fanout_revoke_queue(PG_FUNCTION_ARGS)
{
	queue_set_grant(fcinfo, "fanout.revoke_queue()", false);
	PG_RETURN_VOID();
}

/* With its requests counted, a queue ends as any other job does. */
PG_FUNCTION_INFO_V1(fanout_close);
Datum
fanout_close(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.close()");

	if (kind_of(job) != &queue_kind)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("job " INT64_FORMAT " is not a queue", job->id));
	if (!job_is_open(job))
		PG_RETURN_VOID();

	queue_require_stored();
	queue_lock(job, ExclusiveLock);
	job->tasks = progress_read(job).tasks;
	lifecycle_save(job);
	job_invalidate();
	wakeup_job(job, WAKE_CHANGED | WAKE_SETTLE);
	PG_RETURN_VOID();
}

/* A closed queue opens again, unless it is only a pause that is lifted. */
void
queue_resume(Job *job)
{
	if (job_is_open(job) || job->state == JOB_PAUSED)
		return;

	job->tasks = NO_COUNT;
	if (job->state == JOB_SUCCEEDED)
		lifecycle_reopen(job);
	lifecycle_save(job);
	wakeup_job(job, WAKE_CHANGED);
}

/* Its table goes at once, unless a request is running. */
void
queue_drop(Job *job)
{
	queue_require_stored();
	job_invalidate();
	if (job->own_table)
		task_drop_table(job, false);
}

/* No request may be committed after the others have been removed. */
void
queue_purge(Job *job)
{
	queue_lock(job, ExclusiveLock);
	if (job->own_table)
		task_drop_table(job, true);
}
