/*
 * job.h
 *		The table of jobs.
 */
#ifndef FANOUT_JOB_H
#define FANOUT_JOB_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"
#include "storage/itemptr.h"
#include "utils/array.h"
#include "utils/jsonb.h"

#include "store/store.h"

/* These letters are stored. */
typedef enum JobState
{
	JOB_PENDING = 'p',
	JOB_RUNNING = 'r',
	JOB_PAUSED = 'z',
	JOB_SUCCEEDED = 's',
	JOB_FAILED = 'f',
	JOB_CANCELLED = 'c',
	JOB_DROPPED = 'x' /* invisible; the keeper will remove its rows */
} JobState;

constexpr int NO_COUNT = -1;

/* See sql/store.sql.  A NULL column is a zero field, or NO_COUNT. */
typedef struct Job
{
	ItemPointerData tid;
	int64 id;
	Oid owner;
	Oid database;
	char state;
	bool atomic;
	bool own_table;
	bool untidy;
	int64 parent;
	int64 parent_task;
	int64 tasks; /* or NO_COUNT */
	TimestampTz submitted_at;
	TimestampTz resumed_at;
	TimestampTz started_at;
	TimestampTz finished_at;

	int32 workers;
	int32 retries;
	int32 priority;
	int64 max_failures; /* or NO_COUNT */
	int64 timeout;		/* microseconds */
	int64 deadline;		/* likewise */

	/* The governor's */
	double max_task_rate; /* a second */
	double max_row_rate;
	int64 max_lag; /* microseconds */
	int64 max_lag_size;
	TimestampTz max_lag_set_at;
	char *pause_when;
	char *pause_path;

	char *kind;
	char *name;
	char *fingerprint;
	char *claim;
	char *server;
	char *uuid;
	char *stamp;
	char *statement;
	ArrayType *types;
	Jsonb *spec;
	ArrayType *session;
	Failure failure;

	void *cache; /* not stored: the kind's, in the same memory context */
} Job;

static inline bool
job_is_active(const Job *job)
{
	return job->state == JOB_PENDING || job->state == JOB_RUNNING;
}

static inline bool
job_is_unfinished(const Job *job)
{
	return job_is_active(job) || job->state == JOB_PAUSED;
}

static inline bool
job_needs_tidying(const Job *job)
{
	return job->untidy && !job_is_unfinished(job);
}

/* Can tasks still be added from outside? */
static inline bool
job_is_open(const Job *job)
{
	return job->tasks == NO_COUNT;
}

/* Of an array with one dimension or none, or of NULL. */
static inline int
array_count(const ArrayType *array)
{
	return array && ARR_NDIM(array) > 0 ? ARR_DIMS(array)[0] : 0;
}

static inline int
job_count_params(const Job *job)
{
	return array_count(job->types);
}

static inline Oid *
job_param_types(const Job *job)
{
	return job->types ? (Oid *) ARR_DATA_PTR(job->types) : nullptr;
}

extern Oid job_store(void);
extern int64 job_next_id(void);
extern Job *job_save(Job *job);
extern void job_delete(int64 id);
extern void job_invalidate(void);
extern char *job_spec(const Job *job, const char *key);
extern void job_set_spec(Job *job, const char *key, const char *value);

extern const char *job_state_name(const Job *job);
extern Job *job_localize(Job *job);
extern Job *job_find(int64 id);
extern Job *job_find_parent(const Job *job);
extern Job *job_lock(int64 id);
extern Job *job_lock_untidy(int64 id);
extern Job *job_find_named(const char *name, Oid owner);

/* These return lists of Job, oldest first. */
extern List *job_list_named(const char *name);
extern List *job_list_twins(const char *fingerprint, Oid owner);
extern List *job_list_children(int64 parent, int64 task);
extern List *job_list_in_state(JobState state, int64 after, int limit);

extern Job *job_find_unfinished_child(int64 parent, int64 task);

#endif
