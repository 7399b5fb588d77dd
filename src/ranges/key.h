/*
 * key.h
 *		The columns that a table is cut by.
 */
#ifndef FANOUT_RANGES_KEY_H
#define FANOUT_RANGES_KEY_H

#include "ranges/catalog.h"

typedef struct SplitKey
{
	const Rel *rel;
	List *attributes;
	bool indexed;
	bool blocks; /* it is the ctid */
} SplitKey;

extern List *key_read_names(const char *given);
extern List *key_candidates(const Rel *rel, const char *given);
extern SplitKey *key_of_blocks(const Rel *rel);
extern bool attribute_leads_index(const Rel *rel, const Attribute *attribute);
extern List *key_names(const SplitKey *key);
extern char *key_order_test(const SplitKey *key);
extern void key_require_order(const Site *site, const char *test);

static inline Attribute *
key_attribute(const SplitKey *key, int i)
{
	return list_nth(key->attributes, i);
}

#endif
