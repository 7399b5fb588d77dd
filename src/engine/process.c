/*
 * process.c
 *		What the launcher, the keeper and the workers do alike.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/latch.h"
#include "storage/sinval.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "engine/process.h"

/* The process will run fanout_<role>_main. */
void
process_describe(BackgroundWorker *entry, const char *role)
{
	*entry = (BackgroundWorker){
		.bgw_flags =
			BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "pg_fanout",
	};
	snprintf(entry->bgw_function_name, BGW_MAXLEN, "fanout_%s_main", role);
	snprintf(entry->bgw_type, BGW_MAXLEN, "pg_fanout %s", role);
	snprintf(entry->bgw_name, BGW_MAXLEN, "pg_fanout %s", role);
}

/* Returns NULL if max_worker_processes leaves no room. */
BackgroundWorkerHandle *
process_start(BackgroundWorker *entry)
{
	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
	BackgroundWorkerHandle *handle = nullptr;

	entry->bgw_notify_pid = MyProcPid;
	RegisterDynamicBackgroundWorker(entry, &handle);
	MemoryContextSwitchTo(outer);
	return handle;
}

bool
process_has_stopped(BackgroundWorkerHandle *handle)
{
	pid_t pid;

	return GetBackgroundWorkerPid(handle, &pid) == BGWH_STOPPED;
}

/* Outside a transaction. */
void
process_handle_signals(void)
{
	CHECK_FOR_INTERRUPTS();
	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
	if (catchupInterruptPending)
	{
		MemoryContext context = CurrentMemoryContext;

		ProcessCatchupInterrupt();
		MemoryContextSwitchTo(context);
	}
}

/* Or until the latch is set. */
void
process_sleep_until(TimestampTz when)
{
	int events = WL_LATCH_SET | WL_EXIT_ON_PM_DEATH;
	long timeout = -1;

	if (!TIMESTAMP_IS_NOEND(when))
	{
		events |= WL_TIMEOUT;
		timeout = TimestampDifferenceMilliseconds(GetCurrentTimestamp(), when);
	}
	(void) WaitLatch(MyLatch, events, timeout, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}
