/*
 * deadline.h
 *		Stopping a job that has run out of time.
 */
#ifndef FANOUT_DEADLINE_H
#define FANOUT_DEADLINE_H

#include "engine/shared.h"

extern TimestampTz deadline_of(const Job *job);
extern void deadline_strike(JobSlot *slot);
extern void deadline_fail(Job *job);

#endif
