/*
 * lifecycle.h
 *		The changes of a job's state.
 */
#ifndef FANOUT_LIFECYCLE_H
#define FANOUT_LIFECYCLE_H

#include "store/task.h"

/* These take a job that the caller has locked. */
extern void lifecycle_save(Job *job);
extern void lifecycle_pause(Job *job);
extern void lifecycle_cancel(Job *job);
extern void lifecycle_cancel_children(const Job *job, int64 task);
extern void lifecycle_fail(Job *job, const Failure *cause);
extern void lifecycle_reopen(Job *job);
extern void lifecycle_resume(Job *job);
extern void lifecycle_rerun(Job *job, int64 id, ArrayType *named, bool reopen);
extern void lifecycle_drop(Job *job);

/* For workers */
extern void lifecycle_start(List *lineage);
extern void lifecycle_settle(int64 id);
extern void lifecycle_refuse(int64 id, const Failure *cause);
extern void lifecycle_stop_early(int64 id, const char *reason);

extern void lifecycle_refuse_twin(const Job *twin);
extern bool lifecycle_has_effects(const Job *job);

#endif
