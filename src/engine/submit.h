/*
 * submit.h
 *		Making a job: what every kind does alike.
 *
 * A kind calls submit_begin, fills in the job, and calls submit_job.  If that
 * returns true, it adds the tasks and calls submit_end.
 */
#ifndef FANOUT_SUBMIT_H
#define FANOUT_SUBMIT_H

#include "fmgr.h"

#include "engine/check.h"
#include "engine/kind.h"

constexpr int SUBMIT_BATCH = 256;

typedef struct Submission
{
	Job job;
	Footprint footprint;
	bool repeatable; /* only an unfinished twin is in the way */

	/* Tasks not yet inserted, and the memory for what they point to */
	MemoryContext context;
	Task *batch;
	int nbatch;
	int64 tasks;
} Submission;

extern Submission *submit_begin(const Kind *kind, FunctionCallInfo fcinfo,
								int name_position);
extern bool submit_job(Submission *submission);
extern void submit_task(Submission *submission, const Task *task);
extern void submit_end(Submission *submission);

extern void submit_more(const Job *job, Task *tasks, int count);

#endif
