/*
 * configure.c
 *		The settings of a job.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "engine/configure.h"
#include "engine/engine.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/wakeup.h"

/* A century, which can be added to any timestamp that we meet. */
#define MAX_MICROSECONDS (36500 * USECS_PER_DAY)

typedef struct Setting
{
	const char *name;
	Oid type;
	size_t field;
	int64 min;
	int64 max;
	int64 initial;
} Setting;

#define SETTING(name, type, min, max, initial)                                 \
	{                                                                          \
		CppAsString(name), type, offsetof(Job, name), min, max, initial        \
	}

static const Setting settings[] = {
	SETTING(workers, INT4OID, 1, PG_INT32_MAX, 0),
	SETTING(retries, INT4OID, 0, PG_INT32_MAX - 1, 0),
	SETTING(timeout, INTERVALOID, 1, MAX_MICROSECONDS, 0),
	SETTING(deadline, INTERVALOID, 1, MAX_MICROSECONDS, 0),
	SETTING(priority, INT4OID, -10, 10, 0),
	SETTING(max_failures, INT8OID, 0, PG_INT64_MAX, NO_COUNT),
	SETTING(max_task_rate, FLOAT8OID, 0, 0, 0),
	SETTING(max_row_rate, FLOAT8OID, 0, 0, 0),
};

static const Setting *
setting_find(const char *name)
{
	StringInfoData names;

	for (size_t i = 0; i < lengthof(settings); i++)
		if (pg_strcasecmp(settings[i].name, name) == 0)
			return &settings[i];

	initStringInfo(&names);
	for (size_t i = 0; i < lengthof(settings); i++)
		appendStringInfo(&names, "%s%s", i > 0 ? ", " : "", settings[i].name);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unrecognized job setting \"%s\"", name),
			errhint("The settings of every job are %s.", names.data));
}

/* In microseconds, and no more than a century either way. */
int64
configure_interval(Datum interval)
{
	double seconds = DatumGetFloat8(
		DirectFunctionCall2(interval_part, CStringGetTextDatum("epoch"),
							interval));
	double limit = (double) MAX_MICROSECONDS;

	return (int64) rint(Max(-limit, Min(seconds * USECS_PER_SEC, limit)));
}

static int64
setting_check(const Setting *setting, Datum value)
{
	int64 number = setting->type == INTERVALOID ? configure_interval(value)
				   : setting->type == INT4OID	? DatumGetInt32(value)
												: DatumGetInt64(value);

	if (number < setting->min && setting->min == 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be greater than zero", setting->name));
	if (number < setting->min || number > setting->max)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be from " INT64_FORMAT " to " INT64_FORMAT,
					   setting->name, setting->min, setting->max));
	return number;
}

static double
setting_check_rate(const Setting *setting, Datum value)
{
	double rate = DatumGetFloat8(value);

	if (!isfinite(rate) || rate <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a finite number greater than zero",
					   setting->name));
	return rate;
}

/* The value has the setting's type.  NULL restores the default. */
void
configure_set(Job *job, const char *name, NullableDatum value)
{
	const Setting *setting = setting_find(name);
	char *field = (char *) job + setting->field;
	int64 number;

	if (setting->type == FLOAT8OID)
	{
		*(double *) field =
			value.isnull ? 0 : setting_check_rate(setting, value.value);
		return;
	}

	number =
		value.isnull ? setting->initial : setting_check(setting, value.value);
	if (setting->type == INT4OID)
		*(int32 *) field = (int32) number;
	else
		*(int64 *) field = number;
}

static Datum
setting_parse(const Setting *setting, char *text)
{
	MemoryContext context = CurrentMemoryContext;
	volatile Datum value = 0;
	Oid function;
	Oid io_param;

	getTypeInputInfo(setting->type, &function, &io_param);
	PG_TRY();
	{
		value = OidInputFunctionCall(function, text, io_param, -1);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_DATA_EXCEPTION)
		{
			error->sqlerrcode = ERRCODE_INVALID_PARAMETER_VALUE;
			error->message = psprintf("invalid value for %s: %s", setting->name,
									  error->message);
		}
		ReThrowError(error);
	}
	PG_END_TRY();
	return value;
}

PG_FUNCTION_INFO_V1(fanout_configure);
Datum
fanout_configure(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.configure()");
	const Kind *kind = kind_of(job);
	char *name = arg_text(fcinfo, 1, "setting");
	char *text = arg_text_or_null(fcinfo, 2);

	if (!kind->configure || !kind->configure(job, name, text))
		configure_set(job, name,
					  (NullableDatum){text ? setting_parse(setting_find(name),
														   text)
										   : 0,
									  !text});
	lifecycle_save(job);
	/* A deadline needs a slot, even if the job has nothing to do. */
	wakeup_job(job, WAKE_CHANGED | (job->deadline ? WAKE_SETTLE : 0));
	PG_RETURN_INT64(job->id);
}
