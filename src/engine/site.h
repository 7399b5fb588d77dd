/*
 * site.h
 *		Asking the server that has the tables, be it this one or another.
 */
#ifndef FANOUT_SITE_H
#define FANOUT_SITE_H

#include "utils/array.h"
#include "utils/snapshot.h"

#include "engine/strings.h"
#include "remote/remote.h"

/* All zeros, or a NULL pointer, is this server. */
typedef struct Site
{
	const char *server;
	int line;			/* which connection to it */
	ArrayType *session; /* there: a submitter's settings to take along */

	/* Here: to read under, rather than a new one each time */
	Snapshot snapshot;
} Site;

/* These return a List of rows, each an array of strings with NULL for NULL. */
extern List *site_query(const Site *site, const char *sql);
extern List *site_catalog(const Site *site, const char *format, ...)
	pg_attribute_printf(2, 3);

extern char *site_value(const Site *site, const char *sql);
extern int64 site_execute(const Site *site, const char *sql);
extern int site_version(const Site *site);

extern void site_fix_settings(void);

/* For another server */
extern int64 site_run_statement(const Site *site, const char *sql);
extern bool site_is_up(const Site *site);
extern Remote *site_remote(const Site *site);
extern char *site_preamble(const Site *site, bool catalog);

static inline bool
site_is_remote(const Site *site)
{
	return site && site->server;
}

static inline bool
is_true(const char *value)
{
	return value && value[0] == 't';
}

/* NULL is 0. */
static inline int64
as_number(const char *value)
{
	return value ? strtoi64(value, nullptr, 10) : 0;
}

/*
 * The start of a query, in which "family" has the OIDs that the expression roots
 * gives, and unless only is set those of their descendants.
 */
static inline char *
with_family(const char *roots, bool only)
{
	return psprintf(
		"WITH RECURSIVE family (oid) AS (SELECT (%s)::oid"
		"  UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid WHERE %s)",
		roots, only ? "false" : "true");
}

static inline List *
first_column(const List *rows)
{
	List *values = NIL;
	ListCell *cell;

	foreach (cell, rows)
		values = lappend(values, ((char **) lfirst(cell))[0]);
	return values;
}

/* The first of these rows, of which there must be one. */
static inline char **
first_row(const List *rows)
{
	if (rows == NIL)
		elog(ERROR, "a query of the catalogs returned no row");
	return linitial(rows);
}

#endif
