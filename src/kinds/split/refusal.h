/*
 * refusal.h
 *		Saying why a statement cannot be split.
 */
#ifndef FANOUT_SPLIT_REFUSAL_H
#define FANOUT_SPLIT_REFUSAL_H

#include "compat.h"
#include "ranges/catalog.h"

/* Why a statement cannot be split.  A NULL pointer to one is no objection. */
typedef struct Refusal
{
	char *cause;
	const char *hint;
} Refusal;

#define HINT_RANGE_FORM                                                        \
	"Write the statement for one range, with $1 and $2 as its first and last " \
	"key."
#define HINT_INDEPENDENT                                                       \
	"If no range can affect another, say so with independent => true."

extern Refusal *refuse(const char *hint, const char *format, ...)
	pg_attribute_printf(2, 3);
extern Refusal *refuse_keyless(const Rel *rel);
[[noreturn]] extern void refuse_unknown_key(const Rel *rel, const char *key);
[[noreturn]] extern void refusal_raise(const Refusal *refusal);

#endif
