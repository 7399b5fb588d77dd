/*
 * casualty.h
 *		Attempts that ended with the death of their process.
 */
#ifndef FANOUT_CASUALTY_H
#define FANOUT_CASUALTY_H

#include "engine/shared.h"

typedef struct Casualty
{
	JobKey key;
	int64 task;		   /* 0: unused */
	TimestampTz since; /* when the attempt began, if known */
	int64 late_job;	   /* whose deadline stopped it, if any */
	Note cause;
} Casualty;

/* These need shared->lock. */
extern void casualty_add(const Worker *worker, const Note *cause,
						 int64 late_job);
extern bool casualty_any(const JobKey *key);

extern bool casualty_take(JobSlot *slot, int64 task, Failure *cause);
extern List *casualty_list(int64 job);
extern void casualty_forget(int64 job);
extern void casualty_count_attempt(const Job *job, Task *task);
extern void casualty_mark(const Worker *worker, int64 task);

extern Size casualty_shmem_size(void);
extern void casualty_shmem_init(void *space);

#endif
