/*
 * call.c
 *		A task's SQL, as the commands and settings that another server is sent.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"

#include "engine/arguments.h"
#include "engine/call.h"
#include "engine/check.h"
#include "engine/identity.h"
#include "engine/statement.h"
#include "engine/tokens.h"

Call
job_call(const Job *job, const char *text, ArrayType *args)
{
	return (Call){.server = job->server,
				  .text = text,
				  .atomic = job->atomic,
				  .nparams = args ? job_count_params(job) : 0,
				  .types = job_param_types(job),
				  .values = args ? arguments_to_strings(args) : nullptr};
}

static bool
uses_parameter(const char *text, int number)
{
	int count;
	const Token *tokens = tokens_scan(text, &count);

	for (int i = 0; i < count; i++)
		if (tokens[i].symbol == '$' &&
			strtol(text + tokens[i].offset + 1, nullptr, 10) == number)
			return true;
	return false;
}

/* Only built-in types have the same OID there.  Others are left to its parser. */
static Parameters
command_parameters(const char *text, const Call *call)
{
	Oid *types = palloc(call->nparams * sizeof(Oid));

	for (int i = 0; i < call->nparams; i++)
	{
		types[i] = call->types[i] ? getBaseType(call->types[i]) : InvalidOid;
		if (types[i] == InvalidOid || types[i] >= FirstGenbkiObjectId)
			types[i] = uses_parameter(text, i + 1) ? InvalidOid : TEXTOID;
	}
	return (Parameters){call->nparams, types,
						(const char *const *) call->values};
}

List *
call_commands(const Call *call)
{
	List *commands = NIL;
	ListCell *cell;

	foreach (cell, raw_parser(call->text, RAW_PARSE_DEFAULT))
	{
		RawStmt *raw = lfirst(cell);

		Command *command = palloc(sizeof(Command));

		statement_require_runnable(raw->stmt, call->atomic);
		if (IsA(raw->stmt, CopyStmt) && !((CopyStmt *) raw->stmt)->filename)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a task on another server cannot COPY TO STDOUT"));

		command->node = raw->stmt;
		command->text = statement_text(call->text, raw);
		command->parameters = command_parameters(command->text, call);
		commands = lappend(commands, command);
	}
	return commands;
}

RangeVar *
command_target(const Command *command)
{
	switch (nodeTag(command->node))
	{
		case T_InsertStmt:
			return ((InsertStmt *) command->node)->relation;
		case T_UpdateStmt:
			return ((UpdateStmt *) command->node)->relation;
		case T_DeleteStmt:
			return ((DeleteStmt *) command->node)->relation;
		case T_MergeStmt:
			return ((MergeStmt *) command->node)->relation;
		default:
			return nullptr;
	}
}

char *
call_settings(const Job *job, const Call *call, const Remote *remote)
{
	List *settings =
		list_concat(identity_exports(job->session), call->settings);

	/* Our arguments are written for the default. */
	for (int i = 0; i < call->nparams; i++)
		if (call->values[i] && strstr(call->values[i], "NULL"))
			settings = lappend(settings, "array_nulls=on");
	return remote_settings(remote, settings, call->atomic);
}

/* Might they leave something in the session, or take another role? */
bool
commands_may_soil(const List *commands)
{
	ListCell *cell;

	foreach (cell, commands)
	{
		const Command *command = lfirst(cell);

		if (strcasestr(command->text, "set_config") ||
			!(command_target(command) || IsA(command->node, SelectStmt) ||
			  IsA(command->node, CallStmt)))
			return true;
	}
	return false;
}

/* A mark cannot vouch for these, and there we cannot watch for their loss. */
void
call_refuse_unsafe(const char *server, const char *table)
{
	ereport(
		ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
		errmsg(
			"an atomic task cannot write to unlogged or foreign table %s on server \"%s\"",
			table, server),
		errdetail("A crash could part the write from the task's done mark."),
		errhint("Submit the job with atomic => false."));
}
