/*
 * transaction.c
 *		The transactions of our own processes.
 *
 * They commit asynchronously unless told otherwise: what a crash takes is
 * simply done again.  They keep the current memory context, so that what was
 * read in one is still there in the next.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "engine/transaction.h"

static bool durable;

/* A transaction for a user's statement: the session's defaults apply. */
void
transaction_start(void)
{
	MemoryContext context = CurrentMemoryContext;

	durable = false;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	MemoryContextSwitchTo(context);
}

/* One for our tables, with a snapshot. */
void
transaction_begin(void)
{
	transaction_start();
	XactIsoLevel = XACT_READ_COMMITTED;
	XactReadOnly = false;
	PushActiveSnapshot(GetTransactionSnapshot());
}

/*
 * If this transaction writes, it and all before it will be safe when it
 * commits, on synchronous standbys too.
 */
void
transaction_make_durable(void)
{
	durable = true;
}

void
transaction_commit(void)
{
	MemoryContext context = CurrentMemoryContext;
	int setting = synchronous_commit;

	while (ActiveSnapshotSet())
		PopActiveSnapshot();

	if (durable && setting < SYNCHRONOUS_COMMIT_REMOTE_FLUSH)
		set_config_option("synchronous_commit", "on", PGC_USERSET,
						  PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);

	/* Going through the GUC machinery would cost more than the commit. */
	if (!durable)
		synchronous_commit = SYNCHRONOUS_COMMIT_OFF;
	PG_TRY();
	{
		CommitTransactionCommand();
	}
	PG_FINALLY();
	{
		synchronous_commit = setting;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
}
