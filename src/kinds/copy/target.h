/*
 * target.h
 *		Fitting sources to their targets, at submit.
 */
#ifndef FANOUT_COPY_TARGET_H
#define FANOUT_COPY_TARGET_H

#include "compat.h"
#include "kinds/copy/copy.h"

/* A transfer that is being worked out. */
typedef struct Draft
{
	Transfer *transfer;
	const TableInfo *source;
	List *columns; /* the ColumnInfos of the source that are copied */

	/* If the target exists */
	const TableInfo *target;
	const Traits *traits;
	List *target_columns;
} Draft;

/* target.c */
extern void targets_fit(const Copy *copy, const Site *site, List *drafts);
extern void targets_require_empty(const Site *site, const List *transfers);
extern void target_require_replaceable(const char *name, const Traits *traits);
[[noreturn]] extern void target_refuse_secured(const char *name);

/* columns.c */
extern void columns_match(const Copy *copy, const Site *site, List *drafts);

/* shards.c */
extern void shards_require_steady(const Copy *copy);
extern List *shards_expand(const Copy *copy, const Draft *whole);

/* indexes.c */
extern void indexes_plan(const Site *source, List *drafts);

#endif
