/*
 * pace.h
 *		How many rows a range should have.
 */
#ifndef FANOUT_SPLIT_PACE_H
#define FANOUT_SPLIT_PACE_H

#include "ranges/recipe.h"

extern double pace_rows(const Job *job);
extern bool pace_may_grow(const Job *job);
extern int64 pace_patience(const Recipe *recipe, int timeouts);

extern void pace_learn(const Recipe *recipe, double rows, double seconds);
extern void pace_learn_timeout(double rows);

#endif
