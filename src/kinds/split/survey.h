/*
 * survey.h
 *		All that a statement names and contains, through views and policies.
 */
#ifndef FANOUT_SPLIT_SURVEY_H
#define FANOUT_SPLIT_SURVEY_H

#include "kinds/split/refusal.h"

/* A name in FROM, or the target of a statement. */
typedef struct Reference
{
	RangeVar *name;
	CommonTableExpr *cte; /* or else */
	Rel *rel;
	Node *writer; /* the statement that it is the target of, or NULL */
} Reference;

/* Something that a statement evaluates apart from its rows, perhaps just once. */
typedef struct Part
{
	Node *node;		   /* a subquery, a CTE, a function in FROM, a view */
	Node *query;	   /* the statement that it is directly in */
	char *unstable;	   /* why two evaluations may differ, or NULL */
	List *uses;		   /* the ColumnRefs in it */
	List *calls;	   /* the FuncCalls, without OVER */
	List *aliases;	   /* the names that its own FROM clauses bring ... */
	List *columns;	   /* ... and their columns, */
	bool more_columns; /* unless there are some that we do not know */
} Part;

typedef struct Survey
{
	Node *statement;
	List *references;
	List *parts;
	List *writes;	   /* the References that are targets */
	bool draws_number; /* it calls nextval */
} Survey;

extern Survey *survey_statement(Node *statement);
extern Reference *survey_reference(const Survey *survey, const RangeVar *name);
extern bool survey_finds_aggregate(const Survey *survey, const Node *query);
extern bool part_borrows(const Part *part, const Node *column);
extern bool part_is_correlated(const Part *part);

#endif
