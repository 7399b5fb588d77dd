/*
 * pool.h
 *		Dividing the pool of workers among jobs.
 */
#ifndef FANOUT_POOL_H
#define FANOUT_POOL_H

#include "engine/shared.h"

extern List *pool_share(int reserved, TimestampTz now, bool *short_of_workers);
extern int pool_capacity(void);

#endif
