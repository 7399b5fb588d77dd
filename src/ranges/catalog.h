/*
 * catalog.h
 *		What the catalogs say of a table or a view.
 */
#ifndef FANOUT_RANGES_CATALOG_H
#define FANOUT_RANGES_CATALOG_H

#include "nodes/parsenodes.h"

#include "engine/site.h"

/* SQL for a row of pg_attribute.  A column that is NOT NULL NOT VALID may hold nulls. */
#define NEVER_NULL                                                                    \
	"(attnotnull AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid" \
	"  AND contype = 'n' AND conkey[1] = attnum AND NOT convalidated))"

/* The server whose tables src/ranges looks at.  Each SQL function or task sets it. */
extern const Site *current_site;

typedef struct Attribute
{
	char *name;
	bool nullable;
	bool is_domain;
	bool collated;
	bool draws_number;		/* its default comes from a sequence */
	char *type;				/* the base type, without modifier */
	char *signature;		/* with modifier and collation */
	char *operators;		/* the schema of its ordering */
	char *generated;		/* the expression, or NULL */
	struct Attribute *base; /* the table's column that a simple view shows */
} Attribute;

typedef struct RelIndex
{
	char *name;
	List *columns; /* names of its plain key columns */
	int nordered;  /* so many of them lead it, in their default order */
	bool own;	   /* rather than a partition's or a child's */
	bool whole;	   /* valid, not partial, and with no expressions */
	bool unique;   /* or an exclusion constraint */
	bool deferrable;
	bool
		exclusion; /* or otherwise finds values equal that its columns do not */
} RelIndex;

typedef struct Rel
{
	Oid oid;
	char *name; /* qualified and quoted */
	char kind;
	bool only;
	List *family;	  /* its name, and unless "only" those of its descendants */
	char *family_sql; /* their OIDs, as an SQL array */
	double blocks;
	double bytes; /* with TOAST */
	List *attributes;
	List *indexes;	  /* the primary key first, then the narrowest */
	List *policies;	  /* the expressions of row security that is in force */
	Node *query;	  /* of a view */
	struct Rel *base; /* of a simple view */
} Rel;

extern Rel *rel_describe(const char *name, bool only);
extern Rel *rel_of(const RangeVar *name);
extern Attribute *rel_attribute(const Rel *rel, const char *name);
extern bool rel_has_children(const Rel *rel);
extern const Rel *rel_table(const Rel *rel);
extern const Attribute *attribute_in_table(const Rel *rel,
										   const Attribute *attribute);
#endif
