/*
 * configure.c
 *		The settings of a job.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

#include "engine/arg.h"
#include "engine/ask.h"
#include "engine/away.h"
#include "engine/check.h"
#include "engine/configure.h"
#include "engine/kind.h"
#include "engine/lifecycle.h"
#include "engine/wakeup.h"

/* A century, which can be added to any timestamp that we meet. */
constexpr int64 MAX_MICROSECONDS = 36500 * USECS_PER_DAY;

typedef struct Setting
{
	const char *name;
	Oid type;
	size_t field;
	int64 min;
	int64 max;
	int64 initial;

	/* Instead of a type, for one that takes more than a field */
	void (*assign)(Job *job, char *text);
} Setting;

#define SETTING(name, type, min, max, initial)                                 \
	{CppAsString(name), type, offsetof(Job, name), min, max, initial, nullptr}

static void assign_max_lag(Job *job, char *text);
static void assign_pause_when(Job *job, char *text);

static const Setting settings[] = {
	SETTING(workers, INT4OID, 1, PG_INT32_MAX, 0),
	SETTING(retries, INT4OID, 0, PG_INT32_MAX - 1, 0),
	SETTING(timeout, INTERVALOID, 1, MAX_MICROSECONDS, 0),
	SETTING(deadline, INTERVALOID, 1, MAX_MICROSECONDS, 0),
	SETTING(priority, INT4OID, -10, 10, 0),
	SETTING(max_failures, INT8OID, 0, PG_INT64_MAX, NO_COUNT),
	SETTING(max_task_rate, FLOAT8OID, 0, 0, 0),
	SETTING(max_row_rate, FLOAT8OID, 0, 0, 0),
	{.name = "max_lag", .assign = assign_max_lag},
	{.name = "pause_when", .assign = assign_pause_when},
};

static const Setting *
setting_find(const char *name)
{
	List *names = NIL;

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (strcmp(settings[i].name, name) == 0)
			return &settings[i];
		names = lappend(names, unconstify(char *, settings[i].name));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("unrecognized job setting \"%s\"", name),
			errhint("The settings of every job are %s.",
					strings_join(names, ", ")));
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
value_parse(Oid type, char *text)
{
	Oid function;
	Oid io_param;

	getTypeInputInfo(type, &function, &io_param);
	return OidInputFunctionCall(function, text, io_param, -1);
}

/* Every unit of size has a "b", and no unit of time does. */
static void
assign_max_lag(Job *job, char *text)
{
	job->max_lag = job->max_lag_size = job->max_lag_set_at = 0;
	if (!text)
		return;

	if (strspn(text, "0123456789. ") == strlen(text))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_lag needs a unit"),
				errhint(
					"Give a time such as '2 s', or a size such as '16MB'."));
	if (strpbrk(text, "bB"))
		job->max_lag_size = DatumGetInt64(
			DirectFunctionCall1(pg_size_bytes, CStringGetTextDatum(text)));
	else
		job->max_lag = configure_interval(value_parse(INTERVALOID, text));

	if (job->max_lag <= 0 && job->max_lag_size <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("max_lag must be greater than zero"));
	job->max_lag_set_at = GetCurrentTimestamp();
}

static bool
is_boolean_query(List *sources)
{
	CachedPlanSource *source = linitial(sources);
	Query *query;

	if (list_length(sources) != 1 || !source->resultDesc ||
		list_length(source->query_list) != 1)
		return false;
	query = linitial(source->query_list);
	return query->commandType == CMD_SELECT && !query->hasModifyingCTE &&
		   !query->hasForUpdate && source->resultDesc->natts == 1 &&
		   TupleDescAttr(source->resultDesc, 0)->atttypid == BOOLOID;
}

static void
assign_pause_when(Job *job, char *text)
{
	Footprint footprint;

	job->pause_when = text;
	job->pause_path = text ? pstrdup(namespace_search_path) : nullptr;
	if (!text)
		return;

	if (job->server || kind_of(job)->passes_checks)
	{
		Call call = {.server = job->server, .text = ask_wrap_query(text)};

		if (job->server)
			away_check(job, &call, nullptr);
		return;
	}

	footprint_init(&footprint);
	check_statement(text, nullptr, 0, false, &footprint);
	SPI_connect();
	if (!is_boolean_query(
			SPI_plan_get_plan_sources(SPI_prepare(text, 0, nullptr))))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(PAUSE_WHEN_FORM));
	SPI_finish();
}

/* Is the error the value's fault, and does it fail to name the setting? */
static bool
error_needs_name(const ErrorData *error, const Setting *setting)
{
	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_FEATURE_NOT_SUPPORTED:
		case ERRCODE_INVALID_SCHEMA_NAME:
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
			return strncmp(error->message, setting->name,
						   strlen(setting->name)) != 0;
		default:
			return false;
	}
}

static void
setting_assign(Job *job, const Setting *setting, char *text)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		if (setting->assign)
			setting->assign(job, text);
		else
			configure_set(job, setting->name,
						  (NullableDatum){text
											  ? value_parse(setting->type, text)
											  : 0,
										  !text});
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (error_needs_name(error, setting))
		{
			error->sqlerrcode = ERRCODE_INVALID_PARAMETER_VALUE;
			error->message = psprintf("invalid value for %s: %s", setting->name,
									  error->message);
		}
		ReThrowError(error);
	}
	PG_END_TRY();
}

PG_FUNCTION_INFO_V1(fanout_configure);
Datum
fanout_configure(PG_FUNCTION_ARGS)
{
	Job *job = arg_job_locked(fcinfo, "fanout.configure()");
	const Kind *kind = kind_of(job);
	char *given = arg_text(fcinfo, 1, "setting");
	char *name = asc_tolower(given, strlen(given));
	char *text = arg_text_or_null(fcinfo, 2);

	if (!kind->configure || !kind->configure(job, name, text))
		setting_assign(job, setting_find(name), text);
	lifecycle_save(job);
	/* A deadline needs a slot, even if the job has nothing to do. */
	wakeup_job(job, WAKE_CHANGED | (job->deadline ? WAKE_SETTLE : 0));
	PG_RETURN_INT64(job->id);
}
