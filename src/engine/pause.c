/*
 * pause.c
 *		Running a job's pause_when query.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "engine/pause.h"
#include "engine/stop.h"
#include "engine/transaction.h"

/* Its tables may have changed since fanout.configure looked at it. */
static bool
pause_evaluate(const char *query)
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

/*
 * The job may be an ancestor with another owner.  Neither role must gain the
 * other's rights, so the query gets its own search_path and can change nothing.
 */
bool
pause_run(const Job *job)
{
	Oid user;
	int security;
	int nest_level;
	bool holds;

	transaction_begin();
	XactReadOnly = true;
	GetUserIdAndSecContext(&user, &security);
	if (job->owner != user)
		SetUserIdAndSecContext(job->owner, security |
											   SECURITY_LOCAL_USERID_CHANGE |
											   SECURITY_RESTRICTED_OPERATION);
	nest_level = NewGUCNestLevel();
	set_config_option("search_path", job->pause_path, PGC_USERSET,
					  PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);

	stop_enable(PAUSE_TIMEOUT);
	holds = pause_evaluate(job->pause_when);
	stop_check();

	AtEOXact_GUC(false, nest_level);
	SetUserIdAndSecContext(user, security);
	transaction_commit();
	stop_disable();
	return holds;
}
