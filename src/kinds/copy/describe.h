/*
 * describe.h
 *		What the catalogs say of many tables at once.
 *
 * Each function takes a List of names or OIDs, as strings, and returns a List
 * of as many answers.  So 500 tables cost no more queries than one.
 */
#ifndef FANOUT_COPY_DESCRIBE_H
#define FANOUT_COPY_DESCRIBE_H

#include "engine/site.h"

typedef struct TableInfo
{
	char *oid;
	char *name; /* qualified and quoted */
	char *relname;
	char *schema; /* quoted */
	char kind;
	char persistence;
	bool readable; /* by name, and all its columns */
	bool secured;  /* by row security */
	bool exotic;   /* some column's type is not built in */

	/* With its descendants */
	List *leaves; /* OIDs of those that can have rows */
	bool has_foreign;
	int64 blocks; /* of the longest */
	int64 bytes;  /* with TOAST */

	/* Of a foreign table */
	char *server;
	char *remote_name;
} TableInfo;

typedef struct ColumnInfo
{
	char *name;		 /* quoted */
	char *type;		 /* with its modifier */
	char *collation; /* if it is not the type's */
	bool not_null;
	bool generated;
	char *builtin;	   /* its type, if that is built in */
	char *remote_name; /* quoted; in a foreign table */
	char *base;		   /* of a domain */
} ColumnInfo;

/* What bears on putting rows into a table, and on taking them out. */
typedef struct Traits
{
	char *oid;
	bool has_triggers;
	bool has_rules;
	bool is_referenced;
	bool is_serial; /* it has a statement trigger, or refers to itself */
	bool may_delete;
	bool may_truncate;
	bool unlogged;
	List *parents;	/* the tables that it refers to */
	char *stranger; /* one that refers to it, and whose key we could not drop */
	char *shape;	/* if it could take over another table's files */

	/* A key that refers to it, and that putting back would not check */
	char *awkward;
} Traits;

/* For signatures_read */
typedef struct Probe
{
	char *table;
	bool only;
	bool complex; /* it is a view, or has descendants or exotic types */
	char *signature;
} Probe;

/* For FROM: a row for each column that a partition key uses, even in an expression */
#define PARTITION_KEYS                                                                                                    \
	"pg_partitioned_table"                                                                                                \
	"  JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = partrelid AND refobjid = partrelid AND deptype = 'i'" \
	"  JOIN pg_attribute ON (attrelid, attnum) = (partrelid, objsubid)"

extern List *tables_resolve(const Site *site, const List *names,
							bool missing_ok);
extern List *tables_describe(const Site *site, const List *tables);
extern List *columns_describe(const Site *site, const List *tables);
extern List *traits_describe(const Site *site, const List *tables);
extern void signatures_read(const Site *site, Probe *probes, int count);
extern const char *column_altered(const List *columns, const List *names,
								  const List *types);
extern ColumnInfo *column_named(const List *columns, const char *name);

#endif
