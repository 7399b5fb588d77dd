/*
 * arg.h
 *		Reading the arguments of our SQL functions.
 */
#ifndef FANOUT_ARG_H
#define FANOUT_ARG_H

#include "fmgr.h"

#include "store/job.h"

extern Datum arg_required(FunctionCallInfo fcinfo, int position,
						  const char *name);
extern char *arg_text(FunctionCallInfo fcinfo, int position, const char *name);
extern char *arg_text_or_null(FunctionCallInfo fcinfo, int position);
extern char *arg_name(FunctionCallInfo fcinfo, int position, const char *name);
extern ArrayType *arg_list(FunctionCallInfo fcinfo, int position,
						   const char *name);
extern Job *job_require_own(Job *job, int64 id);
extern Job *arg_job_locked(FunctionCallInfo fcinfo, const char *function);

#endif
