/*
 * casualty.h
 *		Attempts that ended with the death of their process.
 */
#ifndef FANOUT_CASUALTY_H
#define FANOUT_CASUALTY_H

#include "engine/shared.h"

/* These need shared->lock. */
extern void casualty_add(JobSlot *slot, int64 task, const Note *cause);
extern bool casualty_any(const JobKey *key);

extern bool casualty_take(JobSlot *slot, int64 task, Failure *cause);
extern void casualty_mark(const Worker *worker, int64 task);

extern Size casualty_shmem_size(void);
extern void casualty_shmem_init(void *space);

#endif
