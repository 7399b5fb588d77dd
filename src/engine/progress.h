/*
 * progress.h
 *		How far a job has come, and why it goes no faster.
 */
#ifndef FANOUT_PROGRESS_H
#define FANOUT_PROGRESS_H

#include "store/job.h"

typedef struct Progress
{
	const Job *job;
	int64 tasks;
	int64 succeeded;
	int64 failed;
	int64 skipped;
	int64 pending;
	int64 rows;

	/* The weight of the pending tasks; their number, if they are alike */
	double left;

	double percent;
	int64 bytes;
	int64 total_bytes; /* or NO_COUNT */
	int workers;
	int64 eta; /* microseconds, or NO_COUNT */
	const char *waiting_for;
} Progress;

extern Progress progress_read(const Job *job);

#endif
