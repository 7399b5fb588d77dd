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
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_control.h"
#include "miscadmin.h"
#include "replication/syncrep.h"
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

static void
require_standbys(GucAction action)
{
	if (synchronous_commit < SYNCHRONOUS_COMMIT_REMOTE_FLUSH)
		set_config_option("synchronous_commit", "on", PGC_USERSET,
						  PGC_S_SESSION, action, true, 0, false);
}

/* In any backend: makes all that has been committed so far as safe as that. */
void
transaction_flush(void)
{
	int nest_level = NewGUCNestLevel();
	char nothing = 0;
	XLogRecPtr end;

	XLogBeginInsert();
	XLogRegisterData(&nothing, sizeof(nothing));
	end = XLogInsert(RM_XLOG_ID, XLOG_NOOP);
	XLogFlush(end);

	require_standbys(GUC_ACTION_SAVE);
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(end, true);
	RESUME_INTERRUPTS();
	AtEOXact_GUC(true, nest_level);
}

void
transaction_commit(void)
{
	MemoryContext context = CurrentMemoryContext;
	int setting = synchronous_commit;

	while (ActiveSnapshotSet())
		PopActiveSnapshot();

	if (durable)
		require_standbys(GUC_ACTION_LOCAL);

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

/* In any backend: calls it in a subtransaction, and returns its error or NULL. */
ErrorData *
transaction_try(void (*function)(void *arg), void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = nullptr;

	BeginInternalSubTransaction(nullptr);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		function(arg);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return error;
}
