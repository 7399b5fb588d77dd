/*
 * engine.h
 *		Setting the engine up, and checking that it can be used.
 */
#ifndef FANOUT_ENGINE_H
#define FANOUT_ENGINE_H

#include "fmgr.h"

#include "store/job.h"

extern int fanout_max_workers;
extern int fanout_keep_history;

extern void engine_init(void);
extern int engine_cores(void);
extern void engine_require(void);
extern void engine_require_primary(const char *function);
extern void engine_require_writable(const char *function);

extern Datum arg_required(FunctionCallInfo fcinfo, int position,
						  const char *name);
extern char *arg_text(FunctionCallInfo fcinfo, int position, const char *name);
extern char *arg_text_or_null(FunctionCallInfo fcinfo, int position);
extern char *arg_name(FunctionCallInfo fcinfo, int position, const char *name);
extern ArrayType *arg_list(FunctionCallInfo fcinfo, int position,
						   const char *name);
extern Job *job_require_own(Job *job, int64 id);
extern Job *arg_job_locked(FunctionCallInfo fcinfo, const char *function);
extern const char *job_state_name(const Job *job);

#endif
