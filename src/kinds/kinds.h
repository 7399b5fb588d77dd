/*
 * kinds.h
 *		The kinds of job.
 */
#ifndef FANOUT_KINDS_H
#define FANOUT_KINDS_H

#include "engine/kind.h"

extern const Kind submit_kind;
extern const Kind for_each_kind;
extern const Kind queue_kind;
extern const Kind flow_kind;
extern const Kind split_kind;
extern const Kind split_shards_kind;
extern const Kind copy_kind;

extern void queue_init(void);
extern const Kind *split_blocks_kind(void);

#endif
