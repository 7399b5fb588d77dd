/*
 * watch.h
 *		Watching a range's statement for what the catalogs could not show.
 */
#ifndef FANOUT_SPLIT_WATCH_H
#define FANOUT_SPLIT_WATCH_H

#include "tcop/dest.h"

#include "ranges/recipe.h"

extern void watch_begin(const Recipe *recipe);
extern void watch_statement(const Recipe *recipe);
extern DestReceiver *watch_new_rows(void);
extern void watch_raise_moved_key(void);
extern bool watch_end(void);

#endif
