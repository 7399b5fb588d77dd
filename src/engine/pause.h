/*
 * pause.h
 *		Running a job's pause_when query.
 */
#ifndef FANOUT_PAUSE_H
#define FANOUT_PAUSE_H

#include "store/job.h"

#define PAUSE_TIMEOUT (5 * USECS_PER_SEC)

extern bool pause_run(const Job *job);

#endif
