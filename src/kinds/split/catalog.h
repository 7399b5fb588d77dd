/*
 * catalog.h
 *		What the catalogs say of a table, a view or a function.
 */
#ifndef FANOUT_SPLIT_CATALOG_H
#define FANOUT_SPLIT_CATALOG_H

#include "nodes/parsenodes.h"

typedef struct Attribute
{
	char *name;
	bool nullable;
	bool is_domain;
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

typedef struct Calls
{
	bool aggregate;
	List *windows; /* of WindowDef */
} Calls;

#define FUNCTION_AGGREGATE (1 << 0)
#define FUNCTION_VOLATILE (1 << 1)

extern Rel *rel_describe(const char *name, bool only);
extern Rel *rel_of(const RangeVar *name);
extern Attribute *rel_attribute(const Rel *rel, const char *name);
extern bool rel_has_children(const Rel *rel);
extern const Rel *rel_table(const Rel *rel);
extern const Attribute *attribute_in_table(const Rel *rel,
										   const Attribute *attribute);
extern int function_traits(List *name, bool is_operator);
extern Calls select_calls(const SelectStmt *query);

#endif
