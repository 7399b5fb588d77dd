/*
 * load.h
 *		A worker's copy of its job.
 */
#ifndef FANOUT_LOAD_H
#define FANOUT_LOAD_H

#include "engine/shared.h"

typedef struct Load
{
	MemoryContext context;
	uint64 clock; /* shared->clock, just before the job was read */
	Job *job;
	int64 root;	   /* its furthest ancestor, or itself */
	int depth;	   /* the number of its ancestors */
	List *lineage; /* of Job, from the root to itself */
	bool governed; /* one of those has a setting of the governor's */
} Load;

extern bool load_job(Load *load, Worker *me);
extern bool load_is_stale(const Load *load, const JobSlot *slot);

#endif
