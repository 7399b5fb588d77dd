/*
 * cut.c
 *		Dividing a range into smaller ones.
 *
 * The marks that it has from the sample cost nothing to cut at.  Between them, a
 * bound is found by counting rows along the key's index.
 */
#include "postgres.h"

#include <math.h>

#include "engine/site.h"
#include "ranges/plan.h"

static double
range_count(const Recipe *recipe, const Range *range, bool after_low)
{
	return strtod(site_value(current_site,
							 psprintf("SELECT pg_catalog.count(*) %s",
									  range_rows_sql(recipe, range,
													 after_low))),
				  nullptr);
}

/* Takes a piece off the start of "rest", which must have more above the bound. */
static Range *
range_behead(Range *rest, Bound bound, double rows)
{
	Range *head = range_make(rest->low, bound, rows);

	rest->low = bound;
	rest->rows = Max(1, rest->rows - rows);
	return head;
}

/* In pieces of so many spaces between marks. */
static List *
cut_at_marks(Range *rest, int spaces, int most)
{
	double rows = rest->rows / (list_length(rest->marks) + 1) * spaces;
	List *pieces = NIL;

	/* What is left over should be worth a task. */
	while (list_length(pieces) < most - 1 &&
		   list_length(rest->marks) >= spaces + (pieces ? spaces / 3 : 0))
	{
		Range *head =
			range_behead(rest, list_nth(rest->marks, spaces - 1), rows);

		head->marks = list_truncate(list_copy(rest->marks), spaces - 1);
		rest->marks = list_copy_tail(rest->marks, spaces);
		pieces = lappend(pieces, head);
	}
	return lappend(pieces, rest);
}

/* Rows with the lower bound for their key are not counted: they cannot be parted. */
static List *
cut_by_counting(const Recipe *recipe, Range *rest, double rows, int most)
{
	List *pieces = NIL;

	rest->marks = NIL;
	while (list_length(pieces) < most - 1)
	{
		Bound bound = range_probe(recipe, rest, true, rows - 1);

		if (!bound)
		{
			rest->rows = range_count(recipe, rest, false);
			break;
		}
		pieces = lappend(pieces, range_behead(rest, bound, rows));
	}
	return lappend(pieces, rest);
}

/*
 * Cuts pieces of about so many rows off the start; the last of at most "most" has
 * what is left.  The first may have to be cut again.  If there is just one,
 * the range is as small as it can be made this way.
 */
List *
cut_to_size(const Recipe *recipe, const Range *range, double rows, int most)
{
	Range *rest = memcpy(palloc(sizeof(Range)), range, sizeof(Range));
	double spaces = rint(rows / range->rows * (list_length(range->marks) + 1));

	if (range->marks == NIL)
		return cut_by_counting(recipe, rest, ceil(rows), most);
	return cut_at_marks(rest,
						(int) Min(Max(spaces, 1), list_length(range->marks)),
						most);
}

/* By the rows that it really has.  If they have one key, there is one piece. */
List *
cut_evenly(const Recipe *recipe, const Range *range, int pieces)
{
	double above = range_count(recipe, range, true);

	return cut_by_counting(recipe,
						   range_make(range->low, range->high, above + 1),
						   ceil((above + 1) / pieces), pieces);
}
