/*
 * calls.h
 *		The functions that a raw parse tree calls.
 */
#ifndef FANOUT_RANGES_CALLS_H
#define FANOUT_RANGES_CALLS_H

#include "nodes/parsenodes.h"

typedef struct Calls
{
	bool aggregate;
	List *windows; /* of WindowDef */
} Calls;

constexpr int FUNCTION_AGGREGATE = 1 << 0;
constexpr int FUNCTION_VOLATILE = 1 << 1;

extern int function_traits(List *name, bool is_operator);
extern bool is_call(const Node *node, WindowDef **over);
extern bool call_is_aggregate(const Node *call);
extern Calls select_calls(const SelectStmt *query);

#endif
