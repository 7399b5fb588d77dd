/*
 * lag.h
 *		How far the standbys are behind.
 */
#ifndef FANOUT_LAG_H
#define FANOUT_LAG_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

constexpr int LAG_SAMPLES = 8;
constexpr int LAG_STANDBYS = 16;

/* Hashes of what a standby is known by when it connects again. */
typedef struct Standbys
{
	int count;
	uint32 ids[LAG_STANDBYS];
} Standbys;

/* One look at the standbys that are connected. */
typedef struct LagSurvey
{
	Standbys standbys;
	TimestampTz at;
	XLogRecPtr flushed;	 /* by us */
	XLogRecPtr replayed; /* by all of them */
	int64 reported;		 /* the greatest replay_lag, in microseconds */
} LagSurvey;

typedef struct LagSample
{
	TimestampTz at;
	XLogRecPtr flushed;
} LagSample;

/* A job's max_lag, and what the job has seen since that was set. */
typedef struct Lag
{
	int64 max_time; /* microseconds; or else */
	int64 max_size; /* bytes */
	TimestampTz set_at;

	Standbys seen;
	bool missing; /* one of those was not there at the last look */
	int nsamples;
	LagSample samples[LAG_SAMPLES]; /* not replayed yet, oldest first */
} Lag;

extern LagSurvey lag_survey(void);
extern LagSurvey lag_survey_there(const char *server);
extern bool lag_is_excessive(Lag *lag, const LagSurvey *survey);

#endif
