/*
 * job.h
 *		Finding and describing a job.  Its id is kept as text.
 */
#ifndef FANOUT_CLI_JOB_H
#define FANOUT_CLI_JOB_H

#include "libpq-fe.h"

/* A job's row in fanout.jobs as JSON, with "eta" in seconds. */
#define JOB_JSON(j)                                                            \
	"to_jsonb(" j ") || jsonb_build_object('eta', extract(epoch FROM " j       \
	".eta))"

/* The job $1 and its descendants. */
#define JOB_FAMILY                                                             \
	"WITH RECURSIVE family (id) AS (SELECT $1::bigint"                         \
	" UNION SELECT j.id FROM fanout.jobs j JOIN family f ON j.parent = f.id) "

extern char *job_find(const char *id_or_name);
extern char *job_find_unfinished(void);
extern bool job_is(const char *job, const char *condition);
extern bool job_await_tidying(const char *job);
extern PGresult *job_failures(const char *job, int limit);
extern void job_print_json(const char *job);

#endif
