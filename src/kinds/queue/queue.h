/*
 * queue.h
 *		A job that stays open for requests.  Private to src/kinds/queue.
 */
#ifndef FANOUT_QUEUE_H
#define FANOUT_QUEUE_H

#include "nodes/params.h"
#include "storage/lockdefs.h"

#include "engine/arguments.h"
#include "engine/kind.h"

/* on_error's parameters after the request's: SQLSTATE, message and context. */
constexpr int ERROR_PARAMS = 3;

/* A request's row stays until its callback has run too. */
typedef enum Phase
{
	PHASE_REQUEST,
	PHASE_ON_SUCCESS,
	PHASE_ON_ERROR
} Phase;

/* The arguments that requests are compared by. */
typedef struct Key Key;

/* What a backend that enqueues knows of a queue. */
typedef struct Queue
{
	char *name;
	Oid user; /* for whom the name was looked up */
	Job *job;
	Codec *codec;
	Key *order_by; /* or NULL */
	Key *unique_by;
} Queue;

/* define.c */
extern bool queue_configure(Job *job, const char *setting, const char *value);
extern void queue_resume(Job *job);
extern void queue_drop(Job *job);
extern void queue_purge(Job *job);

/* lookup.c */
extern Job *queue_find(const char *name, bool to_enqueue);
extern void queue_lock(const Job *job, LOCKMODE mode);
extern const Queue *queue_open(const char *name);

/* batch.c */
extern void queue_insert(const Job *job, Task *task);
extern void queue_require_stored(void);

/* coerce.c */
extern Datum coerce_argument(FmgrInfo *caller, Datum value, bool *null,
							 Oid from, Oid to, int position);

/* key.c */
extern Key *key_describe(const Job *job, const char *setting);
extern int64 key_hash(Key *key, const Datum *values, ArrayType *args);
extern bool key_equal(Key *key, Codec *codec, ArrayType *a, ArrayType *b);

/* order.c */
extern bool order_admit(const Job *job, const Task *task);
extern int64 order_count_held(const Job *job);

/* wait.c */
extern bool queue_wait(const Job *job, KindWait *wait);

#endif
