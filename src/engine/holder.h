/*
 * holder.h
 *		A process that keeps a job's snapshots open.
 */
#ifndef FANOUT_HOLDER_H
#define FANOUT_HOLDER_H

#include "utils/snapshot.h"

#include "store/job.h"

struct JobSlot;

/* For tasks.  A holder's id is never 0, and never that of another. */
extern bool holder_appoint(const Job *job);
extern int64 holder_await(const Job *job, char **message);
extern Snapshot holder_snapshot(const Job *job, int64 id);
extern void holder_release(const Job *job);

/* For the engine */
extern bool holder_is_appointed(void);
extern void holder_main(const Job *job);
extern void holder_dismiss(struct JobSlot *slot);

#endif
