/*
 * dispatch.h
 *		Handing tasks to the workers of a job.
 */
#ifndef FANOUT_DISPATCH_H
#define FANOUT_DISPATCH_H

#include "engine/shared.h"

/* For a task that another transaction has pinned */
constexpr int DEFER_MS = 100;

extern void dispatch_defer(Worker *me, int64 id);
extern void dispatch_refill(Worker *me, const Job *job);
extern bool dispatch_next(Worker *me, Ticket *ticket);
extern void dispatch_release(Worker *me, const Ticket *again);
extern void dispatch_offer(Worker *me, int64 id);

#endif
