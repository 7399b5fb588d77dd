/*
 * recipe.h
 *		All that a worker needs to run, or cut, any range of a job.
 */
#ifndef FANOUT_RANGES_RECIPE_H
#define FANOUT_RANGES_RECIPE_H

#include "engine/record.h"
#include "ranges/key.h"
#include "store/job.h"

/* Lists are of strings. */
typedef struct Recipe
{
	/* The table, as for FROM, and the key */
	char *relation;
	List *columns; /* quoted */
	List *types;
	List *traits;	  /* letters: see below */
	char *operators;  /* their schema */
	List *indexed;	  /* the tables that must be read by the key's index */
	char *order_test; /* see key_order_test */

	/*
	 * The statement is these pieces, with a range's condition between each two.  A
	 * hole has the columns for it, as the text of an array.  With no pieces, the
	 * job's statement takes $1 and $2, up to last_key.
	 */
	List *pieces;
	List *holes;
	char *last_key;
	char *text;		  /* that statement, if it runs on another server */
	bool alone;		  /* it uses no other table */
	TimestampTz time; /* the submitter's now() */
	bool guarded; /* it returns whether each new row is still in the range */

	/* Tables that nothing else in a task may touch, or write to */
	List *written;
	List *read;

	/* Sizes of ranges, in rows of the table */
	double table_rows;
	double chunk_rows;	/* as asked for, or 0 */
	double first_rows;	/* to try the statement's speed on */
	double least_rows;	/* below which a task's fixed cost would dominate */
	bool prefers_large; /* that cost is high enough to make tasks last longer */
} Recipe;

constexpr char TRAIT_NULLABLE = 'n';
constexpr char TRAIT_DOMAIN = 'd';

static inline int
recipe_width(const Recipe *recipe)
{
	return list_length(recipe->columns);
}

static inline bool
recipe_has_trait(const Recipe *recipe, int column, char trait)
{
	return strchr(list_nth(recipe->traits, column), trait) != nullptr;
}

extern const Record recipe_record;

extern Recipe *recipe_for_key(const SplitKey *key);

extern const Recipe *recipe_of(const Job *job);

#endif
