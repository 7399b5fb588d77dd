/*
 * key.h
 *		The columns that a table is cut by.
 */
#ifndef FANOUT_SPLIT_KEY_H
#define FANOUT_SPLIT_KEY_H

#include "kinds/split/catalog.h"

typedef struct SplitKey
{
	const Rel *rel;
	List *attributes;
	bool indexed;
} SplitKey;

extern List *key_candidates(const Rel *rel, const char *given);
extern bool attribute_leads_index(const Rel *rel, const Attribute *attribute);
extern List *key_names(const SplitKey *key);

static inline Attribute *
key_attribute(const SplitKey *key, int i)
{
	return list_nth(key->attributes, i);
}

#endif
