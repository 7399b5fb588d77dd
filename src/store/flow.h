/*
 * flow.h
 *		The tables of flows and their steps.
 */
#ifndef FANOUT_STORE_FLOW_H
#define FANOUT_STORE_FLOW_H

#include "store/job.h"

typedef struct Flow
{
	ItemPointerData tid;
	int64 id;
	Oid owner;
	char *name;
} Flow;

/* A step of a flow, or a run's copy of one.  See sql/store.sql. */
typedef struct Step
{
	ItemPointerData tid;
	int64 flow;
	int64 run;
	int64 task;
	int64 timeout;
	int32 retries;
	bool atomic;
	char *name;
	char *run_if;
	char *statement;
	char *server;
	ArrayType *after;
	ArrayType *followers;
} Step;

extern void flow_create(const char *name, Oid owner);
extern Flow *flow_find(const char *name, Oid owner);
extern Flow *flow_lock(const char *name, Oid owner);
extern void flow_delete(Flow *flow);
extern void flow_delete_orphans(void);

extern void step_save(Step *step);
extern void step_delete(Step *step);
extern Step *step_find(int64 flow, const char *name);
extern Step *step_find_in_run(int64 run, int64 task);
extern void step_delete_run(int64 run);

/* Lists of Step: by name, and by task. */
extern List *step_list(int64 flow);
extern List *step_list_run(int64 run);

#endif
