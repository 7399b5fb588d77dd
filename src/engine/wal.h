/*
 * wal.h
 *		Creating WAL segments before they are needed.
 */
#ifndef FANOUT_WAL_H
#define FANOUT_WAL_H

extern void wal_prepare_ahead(void);

#endif
