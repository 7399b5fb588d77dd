/*
 * blame.h
 *		Wording the error of a job, and naming its tasks in one.
 */
#ifndef FANOUT_BLAME_H
#define FANOUT_BLAME_H

#include "store/task.h"

extern char *blame_label(const Task *task);
extern Failure blame_job(const Job *job);
extern Failure blame_task(const Job *job, const Task *task, int64 failed);

#endif
