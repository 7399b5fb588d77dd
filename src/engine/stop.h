/*
 * stop.h
 *		Stopping a task's code, whether or not it cooperates.
 */
#ifndef FANOUT_STOP_H
#define FANOUT_STOP_H

#include "engine/shared.h"

extern void stop_init(void);
extern void stop_attach(Worker *me);
extern void stop_enable(int64 timeout);
extern void stop_disable(void);
extern StopReason stop_reason(void);
extern void stop_check(void);

#endif
