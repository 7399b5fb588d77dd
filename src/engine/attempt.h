/*
 * attempt.h
 *		One try at one task.
 */
#ifndef FANOUT_ATTEMPT_H
#define FANOUT_ATTEMPT_H

#include "engine/governor.h"
#include "engine/kind.h"
#include "engine/load.h"

typedef struct Attempt
{
	Worker *worker;
	const Load *load;
	Task task;
	Policy policy;
	bool has_children;
	Usage *usage;		   /* without the children's, or a follow-up's */
	MemoryContext context; /* lasts for the attempt */
	List *reused; /* positions of earlier children that it submitted again */
} Attempt;

/* Set while a task's code runs in this process. */
extern Attempt *current_attempt;

extern bool attempt_run(Worker *me, const Load *load, Ticket *ticket,
						Usage *usage);
extern ErrorData *attempt_recover(MemoryContext context);

#endif
