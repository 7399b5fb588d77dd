/*
 * plan.h
 *		Dividing a table into ranges, and a range into smaller ones.
 */
#ifndef FANOUT_RANGES_PLAN_H
#define FANOUT_RANGES_PLAN_H

#include "ranges/range.h"

/* These return a List of Range, in the order of the key. */
extern List *plan_ranges(Recipe *recipe, const SplitKey *key);
extern List *plan_evenly(const Recipe *recipe, const SplitKey *key, int count);
extern List *cut_to_size(const Recipe *recipe, const Range *range, double rows,
						 int most);
extern List *cut_evenly(const Recipe *recipe, const Range *range, int pieces);

extern int64 plan_chunk_bytes(const Recipe *recipe, const SplitKey *key);

/* A range that is not much larger than is wanted is left as it is. */
static inline bool
is_oversize(const Range *range, double rows)
{
	return range->rows > 1.5 * rows + 1;
}

#endif
