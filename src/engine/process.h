/*
 * process.h
 *		What the launcher, the keeper and the workers do alike.
 */
#ifndef FANOUT_PROCESS_H
#define FANOUT_PROCESS_H

#include "datatype/timestamp.h"
#include "postmaster/bgworker.h"

extern void process_describe(BackgroundWorker *entry, const char *role);
extern BackgroundWorkerHandle *process_start(BackgroundWorker *entry);
extern bool process_has_stopped(BackgroundWorkerHandle *handle);
extern void process_handle_signals(void);
extern void process_sleep_until(TimestampTz when);

#endif
