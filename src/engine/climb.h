/*
 * climb.h
 *		Finding a job's number of workers by measuring.
 */
#ifndef FANOUT_CLIMB_H
#define FANOUT_CLIMB_H

#include "datatype/timestamp.h"

struct JobSlot;

/* A stretch of time, and the crew's counts at its start. */
typedef struct Stretch
{
	TimestampTz start;
	uint64 done;
	uint64 work;
} Stretch;

typedef struct Climb
{
	int target;
	bool watched; /* the launcher will look again by itself */
	uint64 seen;  /* done tasks at its last look */

	/* While a remote server has no more connections to give */
	int ceiling;
	TimestampTz ceiling_until;

	/* The window being measured */
	int workers; /* busy throughout; 0: no window */
	bool warm;	 /* the first round of tasks, with its cold caches, is over */
	Stretch window;
	int samples;   /* looks at a worker ... */
	int sleeping;  /* ... that waited for something outside the server */
	int contended; /* ... that waited for a lock */

	/* The step on trial, if from_workers is not 0 */
	int from_target;
	int from_workers;
	double from_rate;

	double proven_rate; /* reached by the last step up that paid in full */
	bool down_next;
	int rest_ms;
	TimestampTz rest_until;

	/* For the ETA */
	Stretch recent;
	double rate; /* tasks a second, by their weights */
} Climb;

extern void climb_init(Climb *climb);
extern TimestampTz climb_tick(struct JobSlot *slot, TimestampTz now);
extern void climb_back_off(Climb *climb, int workers);

#endif
