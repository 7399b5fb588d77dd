/*
 * check.h
 *		Refusing, at submit, a statement that could not work in a worker.
 */
#ifndef FANOUT_CHECK_H
#define FANOUT_CHECK_H

#include "lib/stringinfo.h"
#include "nodes/parsenodes.h"

/* What statements were found to use. */
typedef struct Footprint
{
	StringInfoData identity; /* their text, and what the names in it meant */
	bool unlogged;
} Footprint;

extern void footprint_init(Footprint *footprint);
extern void footprint_add(Footprint *footprint, const char *text,
						  List *queries);

extern List *check_syntax(const char *text, bool atomic);
extern void check_text(const char *text, bool atomic, const char *server);
extern void check_statement(const char *text, const Oid *types, int nparams,
							bool atomic, Footprint *footprint);
extern void check_type(Oid type);
extern void check_refuse_temporary(const char *what, const char *name);

#endif
