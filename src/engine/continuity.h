/*
 * continuity.h
 *		Noticing that another server may have done more for a job than we know.
 */
#ifndef FANOUT_CONTINUITY_H
#define FANOUT_CONTINUITY_H

#include "store/task.h"

extern char *continuity_stamp(const Job *job);
extern void continuity_require(const Job *job, const Task *task,
							   const char *server, bool atomic);
extern bool continuity_is_vouched_for(const Job *job);
extern bool continuity_is_broken(const Job *job);

#endif
