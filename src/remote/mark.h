/*
 * mark.h
 *		Done marks on another server.
 */
#ifndef FANOUT_REMOTE_MARK_H
#define FANOUT_REMOTE_MARK_H

#include "remote/remote.h"

/* Names one run of one task.  Job ids would repeat after a restore. */
typedef struct Mark
{
	const char *job; /* a UUID */
	int64 task;
	int64 round; /* of a task that was made to run again */
} Mark;

extern const char *marks_table(Remote *remote);
extern char *marks_of_job(Remote *remote, const char *job);

/* These return SQL. */
extern char *mark_insert(Remote *remote, const Mark *mark, const char *note);
extern char *mark_update(Remote *remote, const Mark *mark, const char *note);

extern char *mark_await(Remote *remote, const Mark *mark);

#endif
