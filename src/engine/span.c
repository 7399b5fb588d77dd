/*
 * span.c
 *		A set of task ids in fixed space, which may grow to hold more.
 */
#include "postgres.h"

#include "engine/span.h"

static int64
gap_after(const Spans *set, int i)
{
	return set->spans[i + 1].first - set->spans[i].last - 1;
}

static void
spans_join(Spans *set, int i)
{
	set->spans[i].last = Max(set->spans[i].last, set->spans[i + 1].last);
	set->count--;
	memmove(&set->spans[i + 1], &set->spans[i + 2],
			(set->count - i - 1) * sizeof(Span));
}

/* When the set is full, the narrowest gap in it is closed. */
void
spans_add(Spans *set, Span span)
{
	int at = set->count++;
	int narrowest = 0;

	for (; at > 0 && set->spans[at - 1].first > span.first; at--)
		set->spans[at] = set->spans[at - 1];
	set->spans[at] = span;

	for (int i = 0; i + 1 < set->count;)
	{
		if (set->spans[i + 1].first - 1 <= set->spans[i].last)
			spans_join(set, i);
		else
			i++;
	}

	if (set->count <= MAX_SPANS)
		return;
	for (int i = 1; i + 1 < set->count; i++)
		if (gap_after(set, i) < gap_after(set, narrowest))
			narrowest = i;
	spans_join(set, narrowest);
}

bool
spans_contain(const Spans *set, int64 id)
{
	for (int i = 0; i < set->count; i++)
		if (id >= set->spans[i].first && id <= set->spans[i].last)
			return true;
	return false;
}
