/*
 * call.h
 *		A task's SQL, as the commands and settings that another server is sent.
 */
#ifndef FANOUT_CALL_H
#define FANOUT_CALL_H

#include "nodes/primnodes.h"

#include "compat.h"
#include "remote/remote.h"
#include "store/job.h"

/* What is to run there. */
typedef struct Call
{
	const char *server;
	const char *text;
	bool atomic;
	int nparams;
	const Oid *types;
	char **values;
	List *settings; /* "name=value", beyond the job's */

	/* If given, cleared by a row that does not begin with true */
	bool *all_true;
} Call;

/* One statement of a script. */
typedef struct Command
{
	Node *node;
	char *text;
	Parameters parameters;
} Command;

extern Call job_call(const Job *job, const char *text, ArrayType *args);
extern List *call_commands(const Call *call);
extern char *call_settings(const Job *job, const Call *call,
						   const Remote *remote);
[[noreturn]] extern void call_refuse_unsafe(const char *server,
											const char *table);

extern RangeVar *command_target(const Command *command);
extern bool commands_may_soil(const List *commands);

#endif
