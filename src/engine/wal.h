/*
 * wal.h
 *		Keeping a worker that writes much from waiting for the WAL.
 */
#ifndef FANOUT_WAL_H
#define FANOUT_WAL_H

extern void wal_prepare_ahead(void);
extern void wal_rest(void);

#endif
