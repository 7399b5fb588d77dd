/*
 * store.h
 *		What all our tables have in common.
 */
#ifndef FANOUT_STORE_H
#define FANOUT_STORE_H

#include "errcodes.h"

#include "utils/snapshot.h"

/* An error, as a task or a job keeps it.  No error has a zero code. */
typedef struct Failure
{
	int code;
	char *message;
	char *detail;
	char *hint;
	char *context;
} Failure;

typedef struct Sequence
{
	const char *name;
	Oid store; /* see job_store() */
	Oid oid;
} Sequence;

extern bool store_exists(int elevel);
extern void store_require(void);
extern Oid store_relation(const char *name);
extern Oid store_function(const char *name);
extern Snapshot store_snapshot(void);
extern void store_at_one_moment(void (*function)(void *arg), void *arg);
extern int64 store_last_value(const char *sequence);
extern int64 store_next_value(Sequence *sequence, Oid store);

#endif
