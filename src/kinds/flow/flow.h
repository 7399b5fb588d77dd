/*
 * flow.h
 *		A job whose tasks are the steps of a graph.  Private to src/kinds/flow.
 *
 * A run has its own copy of the steps.  Their tasks are numbered so that each
 * comes after its parents, and rows are locked in that order.
 */
#ifndef FANOUT_FLOW_H
#define FANOUT_FLOW_H

#include "engine/kind.h"
#include "store/flow.h"

/* A task's flags */
constexpr int STEP_PARENT_FAILED = 1 << 0;
constexpr int STEP_PARENT_SKIPPED = 1 << 1;

/* Skipped by its run_if, and not by a user */
constexpr int STEP_BYPASSED = 1 << 2;

static inline int
step_count_followers(const Step *step)
{
	return array_count(step->followers);
}

static inline int32
step_follower(const Step *step, int i)
{
	return ((int32 *) ARR_DATA_PTR(step->followers))[i];
}

/* Does it run after a failure? */
static inline bool
step_is_handler(const Step *step)
{
	return strcmp(step->run_if, "succeeded") != 0;
}

/* One that a user has skipped keeps its place behind its parents. */
static inline bool
step_awaits_parents(const Task *task)
{
	return task->state == TASK_BLOCKED ||
		   (task->state == TASK_SKIPPED && task->blockers > 0);
}

/* define.c */
extern Flow *flow_require(Flow *flow, const char *name);

/* run.c */
extern void job_take_step(Job *job, const Step *step);
extern void step_count_parent(Task *task, char parent_state);
extern void step_decide(const Job *job, const Step *step, Task *task);
extern void step_release_followers(const Job *job, const Task *task);

/* resume.c */
extern void flow_revise(Job *job, int64 only, ArrayType *named);
extern void flow_retried(Job *job);

#endif
