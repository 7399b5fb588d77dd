/*
 * share.h
 *		Dividing the pool of workers among jobs.
 */
#ifndef FANOUT_SHARE_H
#define FANOUT_SHARE_H

#include "engine/shared.h"

/* How long a job keeps its workers while others wait for their first. */
#define SHARE_SLICE_MS 1000

extern List *share_pool(int reserved, TimestampTz now, bool *short_of_workers);
extern int share_capacity(void);

#endif
