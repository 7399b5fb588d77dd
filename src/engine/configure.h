/*
 * configure.h
 *		The settings of a job.
 */
#ifndef FANOUT_CONFIGURE_H
#define FANOUT_CONFIGURE_H

#include "store/job.h"

extern void configure_set(Job *job, const char *name, NullableDatum value);
extern int64 configure_interval(Datum interval);

#endif
