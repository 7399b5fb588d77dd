/*
 * activity.h
 *		Whether workers are at a job's tasks, or have yet to come to them.
 */
#ifndef FANOUT_ACTIVITY_H
#define FANOUT_ACTIVITY_H

#include "store/job.h"

extern bool activity_is_running(const Job *job, int64 task);
extern bool activity_is_quiet(const Job *job);
extern bool activity_is_through(const Job *job, int64 last, uint64 *since);

#endif
