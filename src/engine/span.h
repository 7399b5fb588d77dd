/*
 * span.h
 *		A set of task ids in fixed space, which may grow to hold more.
 */
#ifndef FANOUT_SPAN_H
#define FANOUT_SPAN_H

constexpr int MAX_SPANS = 16;

typedef struct Span
{
	int64 first;
	int64 last;
} Span;

/* In order, and not touching.  The spare one is for spans_add. */
typedef struct Spans
{
	int count;
	Span spans[MAX_SPANS + 1];
} Spans;

static inline int64
spans_first(const Spans *set)
{
	return set->count > 0 ? set->spans[0].first : PG_INT64_MAX;
}

extern void spans_add(Spans *set, Span span);
extern bool spans_contain(const Spans *set, int64 id);

#endif
