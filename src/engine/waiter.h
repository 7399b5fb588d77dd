/*
 * waiter.h
 *		A backend's place among those that wait for a job.
 */
#ifndef FANOUT_WAITER_H
#define FANOUT_WAITER_H

#include "store/job.h"

extern void waiter_enter(int64 job);
extern void waiter_claim_slot(const Job *job);
extern bool waiter_is_parent(const Job *job);
extern void waiter_leave(int code, Datum arg);
extern void waiter_resume_task(void);
extern void waiter_check_deadlock(void);

#endif
