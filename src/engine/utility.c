/*
 * utility.c
 *		The commands of other sessions that concern us.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "tcop/utility.h"

#include "engine/crew.h"
#include "engine/utility.h"
#include "engine/wakeup.h"

static ProcessUtility_hook_type next_hook;

/* The database that a command needs to itself, if any. */
static const char *
exclusive_database(Node *statement)
{
	ListCell *cell;

	if (IsA(statement, DropdbStmt))
		return ((DropdbStmt *) statement)->dbname;
	if (IsA(statement, AlterDatabaseStmt))
		return ((AlterDatabaseStmt *) statement)->dbname;
	if (IsA(statement, RenameStmt) &&
		((RenameStmt *) statement)->renameType == OBJECT_DATABASE)
		return ((RenameStmt *) statement)->subname;
	if (!IsA(statement, CreatedbStmt))
		return NULL;

	foreach (cell, ((CreatedbStmt *) statement)->options)
	{
		DefElem *option = lfirst(cell);

		if (strcmp(option->defname, "template") == 0 && option->arg)
			return defGetString(option);
	}
	return "template1";
}

/* Each goes when it is next idle; the command waits a few seconds for that. */
static void
dismiss_workers(Oid database)
{
	shared_lock();
	for (int i = 0; i < max_worker_processes; i++)
	{
		Worker *worker = &shared->workers[i];

		if (worker->state != WORKER_FREE &&
			worker->slot->key.database == database)
			crew_dismiss(worker);
	}
	shared_unlock();
}

static bool
finishes_prepared(Node *statement)
{
	TransactionStmt *command = (TransactionStmt *) statement;

	return IsA(statement, TransactionStmt) &&
		   (command->kind == TRANS_STMT_COMMIT_PREPARED ||
			command->kind == TRANS_STMT_ROLLBACK_PREPARED);
}

static void
utility_hook(PlannedStmt *plan, const char *text, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo params,
			 QueryEnvironment *environment, DestReceiver *dest,
			 QueryCompletion *completion)
{
	const char *database = exclusive_database(plan->utilityStmt);
	bool prepared = finishes_prepared(plan->utilityStmt);

	if (database)
		dismiss_workers(get_database_oid(database, true));

	(next_hook ? next_hook : standard_ProcessUtility)(plan, text,
													  read_only_tree, context,
													  params, environment, dest,
													  completion);

	if (prepared)
		wakeup_finish_prepared();
}

void
utility_init(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
}
