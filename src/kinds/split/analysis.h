/*
 * analysis.h
 *		Whether a statement can run range by range, and by what.
 */
#ifndef FANOUT_SPLIT_ANALYSIS_H
#define FANOUT_SPLIT_ANALYSIS_H

#include "kinds/split/trace.h"

typedef struct Analysis
{
	const char *text;
	bool independent;
	Survey *survey;

	/* Names of tables */
	List *written; /* by foreign keys' actions too */
	List *read;

	/* The choice */
	Path *path;
	SplitKey *key;
	Trace trace;

	/* Columns of the target that hold the key, if a trigger could change them. */
	List *guarded;
} Analysis;

/* analysis.c */
extern Refusal *analyze(Analysis *analysis, const Rel *relation,
						const char *key);

/* effects.c */
extern Refusal *check_effects(Analysis *analysis);
extern List *columns_changed(const Rel *rel, List *assigned);
extern List *statement_assignments(Node *statement);
extern List *target_changes(const Reference *target);
extern int statement_events(Node *statement);

/* triggers.c */
extern Refusal *check_key_triggers(Analysis *analysis, const Reference *target,
								   List *columns);

/* conflict.c */
extern Refusal *check_conflicts(Analysis *analysis);

#endif
