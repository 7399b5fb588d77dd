/*
 * wakeup.h
 *		Telling shared memory what a transaction did, when it commits.
 */
#ifndef FANOUT_WAKEUP_H
#define FANOUT_WAKEUP_H

#include "store/job.h"

constexpr int WAKE_CHANGED = 1 << 0; /* the job's row has changed */
constexpr int WAKE_SETTLE = 1 << 1;	 /* the job may be finished */
constexpr int WAKE_RESCAN = 1 << 2;	 /* any of its tasks may need a worker */
constexpr int WAKE_STOP = 1 << 3;	 /* interrupt its running tasks */
constexpr int WAKE_PURGE = 1 << 4;	 /* it was dropped */
constexpr int WAKE_HALT = 1 << 5;	 /* it is not active any more */
constexpr int WAKE_TIDY = 1 << 6;	 /* it needs tidying */

extern void wakeup_job(const Job *job, int flags);
extern void wakeup_tasks(const Job *job, int64 first, int64 last);
extern void wakeup_at(const Job *job, TimestampTz due);
extern void wakeup_every_job(void);
extern List *wakeup_list_pending(void);

extern void wakeup_watch_prepared(TransactionId xid);
extern void wakeup_finish_prepared(void);
extern void wakeup_after_prepared(void);

extern void wakeup_init(void);
extern Size wakeup_shmem_size(void);
extern void wakeup_shmem_init(void *space);

#endif
