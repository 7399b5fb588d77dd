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
#define ERRCODE_FANOUT_CANNOT_RESUME MAKE_SQLSTATE('F', 'O', '0', '0', '9')

/* A copy turns this one into another round, so users never meet it. */
#define ERRCODE_FANOUT_MOMENT_LOST MAKE_SQLSTATE('F', 'O', '1', '0', '0')

/* Stops the job with FO009, and leaves the task that raised it as it was. */
#define ERRCODE_FANOUT_JOB_STOPS MAKE_SQLSTATE('F', 'O', '1', '0', '1')

/* Is a server that we tried to connect to not there just now? */
static inline bool
is_outage(int code)
{
	return code == ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION ||
		   code == ERRCODE_CANNOT_CONNECT_NOW ||
		   code == ERRCODE_TOO_MANY_CONNECTIONS;
}

static inline int
sqlstate_pack(const char *code)
{
	if (strlen(code) != 5)
		return ERRCODE_INTERNAL_ERROR;
	return MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
}

#endif
