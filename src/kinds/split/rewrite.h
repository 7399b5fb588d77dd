/*
 * rewrite.h
 *		Making room for a range's condition in the text of a statement.
 */
#ifndef FANOUT_SPLIT_REWRITE_H
#define FANOUT_SPLIT_REWRITE_H

#include "kinds/split/analysis.h"
#include "ranges/recipe.h"

extern void rewrite(const Analysis *analysis, Recipe *recipe);

#endif
