/*
 * stop.h
 *		Stopping a task's code, whether or not it cooperates.
 */
#ifndef FANOUT_STOP_H
#define FANOUT_STOP_H

struct Worker;

typedef enum StopReason
{
	STOP_NONE,
	STOP_CANCEL,
	STOP_TIMEOUT
} StopReason;

extern void stop_init(void);
extern void stop_attach(struct Worker *worker);
extern void stop_detach(void);
extern void stop_enable(int64 timeout);
extern void stop_disable(void);
extern void stop_waive(void);
extern StopReason stop_reason(void);
extern void stop_check(void);

#endif
