/*
 * range.h
 *		A range of keys: its condition, its label, and its form as a task.
 */
#ifndef FANOUT_RANGES_RANGE_H
#define FANOUT_RANGES_RANGE_H

#include "ranges/recipe.h"
#include "store/task.h"

/* The text of each column of a key. */
typedef char **Bound;

typedef struct Range
{
	Bound low;	 /* included; NULL: no limit */
	Bound high;	 /* left out; likewise */
	bool nulls;	 /* instead, the rows with a NULL in their key */
	double rows; /* a guess */
	List *marks; /* Bounds inside it that divide it about evenly */
} Range;

extern Range *range_make(Bound low, Bound high, double rows);
extern char *range_condition(const Recipe *recipe, const Range *range,
							 const List *columns);
extern char *range_statement(const Recipe *recipe, const Range *range);
extern char *range_rows_sql(const Recipe *recipe, const Range *range,
							bool after_low);
extern Bound range_probe(const Recipe *recipe, const Range *range,
						 bool after_low, double offset);
extern Bound range_last_key(const Recipe *recipe, const Range *range);
extern char *bound_label(const Recipe *recipe, Bound bound);
extern char *range_label(const Recipe *recipe, const Range *range);

extern void range_to_task(const Recipe *recipe, const Range *range, Task *task);
extern Range *range_of_task(const Recipe *recipe, const Task *task);

#endif
