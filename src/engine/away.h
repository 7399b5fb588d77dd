/*
 * away.h
 *		Running a task's SQL on another server.
 */
#ifndef FANOUT_AWAY_H
#define FANOUT_AWAY_H

#include "engine/call.h"
#include "engine/check.h"
#include "engine/site.h"
#include "remote/mark.h"
#include "store/task.h"

/* At submit */
extern char *arg_server(FunctionCallInfo fcinfo, int position, int oldest);
extern void away_enlist(Job *job);
extern void away_check(const Job *job, const Call *call, Footprint *footprint);

/* In a worker */
extern int64 away_run(const Job *job, const Task *task, const Call *call);
extern bool away_was_done(const Job *job, const Task *task, int64 *rows);
extern void away_clear(const Job *job, const char *server);
extern void away_tidy(Job *job);

/* On the job's server, or here if it has none; with the job's types of parameters */
extern void job_check_statement(const Job *job, const char *text,
								Footprint *footprint);
extern int64 job_run_statement(const Job *job, const Task *task,
							   const char *text, ArrayType *args);

#endif
