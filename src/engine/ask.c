/*
 * ask.c
 *		Running the governor's queries, whose answers may hold a job back.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "parser/parser.h"
#include "utils/guc.h"

#include "engine/ask.h"
#include "engine/site.h"
#include "engine/statement.h"
#include "engine/stop.h"
#include "engine/transaction.h"

constexpr int64 ASK_TIMEOUT = 5 * USECS_PER_SEC;

/* Its tables may have changed since fanout.configure looked at it. */
static bool
ask_here(const char *query)
{
	bool null;
	Datum value;

	SPI_connect();
	if (SPI_execute(query, true, 2) != SPI_OK_SELECT ||
		SPI_tuptable->tupdesc->natts != 1 ||
		SPI_gettypeid(SPI_tuptable->tupdesc, 1) != BOOLOID)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the query did not return one boolean column"));
	if (SPI_processed != 1)
		ereport(ERROR, errcode(ERRCODE_CARDINALITY_VIOLATION),
				errmsg("the query returned %s",
					   SPI_processed == 0 ? "no row" : "more than one row"));

	value =
		SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1, &null);
	if (null)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the query returned null"));
	SPI_finish();
	return DatumGetBool(value);
}

/* On another server, it is wrapped so that it can only be what it should. */
char *
ask_wrap_query(const char *text)
{
	List *statements = raw_parser(text, RAW_PARSE_DEFAULT);
	RawStmt *first =
		list_length(statements) == 1 ? linitial(statements) : nullptr;

	if (!first || !IsA(first->stmt, SelectStmt))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg(PAUSE_WHEN_FORM));
	return psprintf("SELECT (%s\n) AND true", statement_text(text, first));
}

static bool
ask_there(const Job *job)
{
	char *value =
		site_value(&(Site){.server = job->server, .session = job->session},
				   psprintf("SET TRANSACTION READ ONLY; %s",
							ask_wrap_query(job->pause_when)));

	if (!value)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the query returned null, or no row"));
	return is_true(value);
}

/*
 * Runs pause_when; or with a survey, looks at the standbys of the job's server.
 *
 * The job may be an ancestor with another owner.  Neither role must gain the
 * other's rights, so the query gets its own search_path and can change nothing.
 */
bool
ask_run(const Job *job, LagSurvey *survey)
{
	Oid user;
	int security;
	int nest_level;
	bool holds = false;

	transaction_begin();
	XactReadOnly = true;
	GetUserIdAndSecContext(&user, &security);
	if (job->owner != user)
		SetUserIdAndSecContext(job->owner, security |
											   SECURITY_LOCAL_USERID_CHANGE |
											   SECURITY_RESTRICTED_OPERATION);
	nest_level = NewGUCNestLevel();
	if (!job->server)
		set_config_option("search_path", job->pause_path, PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	stop_enable(ASK_TIMEOUT);
	if (survey)
		*survey = lag_survey_there(job->server);
	else
		holds = job->server ? ask_there(job) : ask_here(job->pause_when);
	stop_check();

	AtEOXact_GUC(false, nest_level);
	SetUserIdAndSecContext(user, security);
	transaction_commit();
	stop_disable();
	return holds;
}
