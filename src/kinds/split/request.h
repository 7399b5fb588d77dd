/*
 * request.h
 *		From the arguments of split to a recipe and its first ranges.
 */
#ifndef FANOUT_SPLIT_REQUEST_H
#define FANOUT_SPLIT_REQUEST_H

#include "fmgr.h"

#include "engine/check.h"
#include "kinds/split/remote.h"
#include "ranges/plan.h"

/* The arguments that split and explain share, and what comes of them. */
typedef struct Request
{
	char *statement;
	char *text;			 /* for another server, with the time fixed */
	const Rel *relation; /* or NULL */
	char *key_text;
	double chunk_rows;
	bool independent;
	Job *job; /* has the server and the settings */
	Footprint *footprint;

	List *shards; /* or else */
	SplitKey *key;
	Recipe *recipe;
	List *ranges;

	/* If the key is the ctid */
	const Rel *target;
	bool irreversible;
} Request;

extern Refusal *request_prepare(Request *request, FunctionCallInfo fcinfo);
extern void request_read_sizes(Request *request, FunctionCallInfo fcinfo,
							   int position);
extern Refusal *request_choose_key(Request *request, bool single);

#endif
