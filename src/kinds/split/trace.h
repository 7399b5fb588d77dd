/*
 * trace.h
 *		Following a table's rows, and their key, up through a statement.
 */
#ifndef FANOUT_SPLIT_TRACE_H
#define FANOUT_SPLIT_TRACE_H

#include "kinds/split/survey.h"
#include "ranges/key.h"

/* One query on the way, and the item of its FROM that the rows come from. */
typedef struct Level
{
	Node *query;
	Node *item;
	Alias *alias;		  /* the item's, always with a name */
	CommonTableExpr *cte; /* if the item names one */
	bool hidden;		  /* by the alias of a join, whose name it then has */
	List *joins;		  /* the JoinExprs that the item is inside */
	const Rel *rel;		  /* if the item names one */
	bool aggregates;	  /* the query does, from inside a subquery */
} Level;

/* A way from the statement down to a table that might be split. */
typedef struct Path
{
	List *levels; /* the outermost first */
	Reference *table;
	Refusal *obstacle; /* whatever the key */
} Path;

constexpr int NOT_KEY = -1;

/* A column of an item or of a query's result. */
typedef struct Output
{
	char *name; /* or NULL */
	int key;	/* which column of the key it is, unchanged; or NOT_KEY */
} Output;

/* The columns in order.  After so many, their positions are not known. */
typedef struct Outputs
{
	List *columns;
	int placed;
} Outputs;

/* What a level's expressions can say of the key. */
typedef struct Scope
{
	const Level *level;
	Outputs item;
} Scope;

typedef struct Trace
{
	Scope bottom;	/* where the table is */
	Scope top;		/* the outermost level */
	Outputs result; /* of that level */
	bool ordered;	/* some level has ORDER BY */
} Trace;

/* path.c */
extern List *paths_find(const Survey *survey);
extern bool path_includes(const Path *path, const Node *node);

/* trace.c */
extern Refusal *trace_key(const Path *path, const SplitKey *key, Trace *trace);
extern int scope_key(const Scope *scope, const Node *expression);
extern char *scope_key_name(const Scope *scope, int key);
extern int outputs_key_at(const Outputs *outputs, int position);

#endif
