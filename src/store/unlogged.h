/*
 * unlogged.h
 *		Evidence that a crash has emptied unlogged tables under a job.
 */
#ifndef FANOUT_UNLOGGED_H
#define FANOUT_UNLOGGED_H

extern void unlogged_record_use(int64 job);
extern bool unlogged_was_lost(int64 job);
extern void unlogged_forget(int64 job);

#endif
