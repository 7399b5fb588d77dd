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
#include "engine/holder.h"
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
		return nullptr;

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

static bool
updates_us(Node *statement)
{
	return IsA(statement, AlterExtensionStmt) &&
		   strcmp(((AlterExtensionStmt *) statement)->extname, "pg_fanout") ==
			   0;
}

static bool
drops_us(Node *statement)
{
	return IsA(statement, DropStmt) &&
		   ((DropStmt *) statement)->removeType == OBJECT_EXTENSION &&
		   list_member(((DropStmt *) statement)->objects,
					   makeString("pg_fanout"));
}

/* Their jobs may be held back for long, and no worker would come to notice. */
static void
dismiss_holders(void)
{
	dlist_iter iter;

	shared_lock();
	dlist_foreach (iter, &shared->slots)
	{
		if (slot_of(iter)->key.database == MyDatabaseId)
			holder_dismiss(slot_of(iter));
	}
	shared_unlock();
}

static void
utility_hook(PlannedStmt *plan, const char *text, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo params,
			 QueryEnvironment *environment, DestReceiver *dest,
			 QueryCompletion *completion)
{
	const char *database = exclusive_database(plan->utilityStmt);
	bool prepared = finishes_prepared(plan->utilityStmt);
	bool dropped = drops_us(plan->utilityStmt);

	if (database)
		dismiss_workers(get_database_oid(database, true));
	if (updates_us(plan->utilityStmt))
		wakeup_every_job();

	(next_hook ? next_hook : standard_ProcessUtility)(plan, text,
													  read_only_tree, context,
													  params, environment, dest,
													  completion);

	if (prepared)
		wakeup_after_prepared();
	if (dropped)
		dismiss_holders();
}

void
utility_init(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
}
