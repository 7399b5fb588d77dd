/*
 * syntax.h
 *		Small questions about raw parse trees.
 */
#ifndef FANOUT_RANGES_SYNTAX_H
#define FANOUT_RANGES_SYNTAX_H

#include "nodes/parsenodes.h"

/* What UPDATE, DELETE, INSERT, MERGE and SELECT have in common. */
typedef struct Clauses
{
	RangeVar *target;
	List *from;
	Node *where;   /* MERGE's ON */
	List *outputs; /* the select list, or RETURNING */
	WithClause *with;
} Clauses;

extern Node *parse_sql(const char *text);
extern bool clauses_of(Node *node, Clauses *clauses);
extern char *column_name(const Node *node);
extern char *column_qualifier(const Node *node);
extern char *column_table(const Node *node);
extern List *columns_in(Node *expression);
extern List *column_names_in(Node *expression);
extern List *conjuncts(Node *condition);
extern bool is_equality(Node *node, Node **left, Node **right);
extern char *range_alias(const RangeVar *name);
extern bool range_renames_columns(const RangeVar *name);
extern List *assigned_columns(List *targets);
extern Node *assigned_source(const ResTarget *item);
extern bool assigns_from(const ResTarget *item, const char *alias);

#endif
