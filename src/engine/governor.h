/*
 * governor.h
 *		Holding tasks back for the rates, max_lag and pause_when.
 */
#ifndef FANOUT_GOVERNOR_H
#define FANOUT_GOVERNOR_H

#include "engine/load.h"

/* What counts against the rates. */
typedef struct Usage
{
	int64 tasks;
	int64 rows;
} Usage;

extern bool governor_is_set(const Job *job);

/* In a worker whose load is governed */
extern bool governor_admit(Worker *me, const Load *load, const Ticket *next);
extern void governor_charge(Worker *me, Usage usage);

/* These need shared->lock. */
extern void governor_publish(JobSlot *slot, const Job *job);
extern void governor_interrupt(Worker *worker);
extern void governor_leave(Worker *me);
extern JobSlot *governor_head(JobSlot *slot);
extern bool governor_holds(const JobSlot *slot, TimestampTz now);
extern TimestampTz governor_tend(JobSlot *slot, TimestampTz now);
extern bool governor_needs_slot(const JobSlot *slot, TimestampTz now);
extern double governor_limit_rate(const JobSlot *slot, double rate);
extern const char *governor_waiting_for(const JobSlot *slot, bool with_error);

#endif
