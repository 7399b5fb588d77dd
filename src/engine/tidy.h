/*
 * tidy.h
 *		Removing what a job has left outside our tables.
 */
#ifndef FANOUT_TIDY_H
#define FANOUT_TIDY_H

#include "engine/shared.h"

extern void tidy_if_last(Worker *me);
extern void tidy_interrupt(int64 id);
extern void tidy_conclude(int64 id);

#endif
