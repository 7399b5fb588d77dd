/*
 * errcodes.h
 *		The SQLSTATEs of our own class, FO.  docs/failures.md lists them.
 */
#ifndef FANOUT_ERRCODES_H
#define FANOUT_ERRCODES_H

#define ERRCODE_FANOUT_WAIT_TIMEOUT MAKE_SQLSTATE('F', 'O', '0', '0', '1')
#define ERRCODE_FANOUT_PAUSED MAKE_SQLSTATE('F', 'O', '0', '0', '2')
#define ERRCODE_FANOUT_CANCELLED MAKE_SQLSTATE('F', 'O', '0', '0', '3')
#define ERRCODE_FANOUT_INTERRUPTED MAKE_SQLSTATE('F', 'O', '0', '0', '4')
#define ERRCODE_FANOUT_CRASHED MAKE_SQLSTATE('F', 'O', '0', '0', '5')
#define ERRCODE_FANOUT_UNLOGGED_LOST MAKE_SQLSTATE('F', 'O', '0', '0', '6')
#define ERRCODE_FANOUT_DEADLINE MAKE_SQLSTATE('F', 'O', '0', '0', '7')
#define ERRCODE_FANOUT_NOT_SPLITTABLE MAKE_SQLSTATE('F', 'O', '0', '0', '8')

#endif
