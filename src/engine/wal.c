/*
 * wal.c
 *		Keeping a worker that writes much from waiting for the WAL.
 *
 * A large job soon uses up the segments that checkpoints have recycled.  Whoever
 * first needs a new one then fills and syncs it while holding the WAL write lock,
 * and every other writer in the server stands still.  So the worker creates the
 * next few between its tasks, holding nothing.
 *
 * The same happens when the WAL buffers fill between two rounds of the WAL writer,
 * which at this rate takes milliseconds.  So the worker keeps nudging it.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "executor/instrument.h"
#include "utils/timeout.h"

#include "compat.h"
#include "engine/shared.h"
#include "engine/wal.h"

/* In segments */
constexpr int MIN_AHEAD = 2;
constexpr int MAX_AHEAD = 16;

constexpr int NUDGE_MS = 2;
constexpr uint64 NUDGE_BYTES = 256 * 1024;

static TimeoutId nudger = MAX_TIMEOUTS;

/* In a signal handler. */
static void
nudge(void)
{
	static uint64 seen;
	Latch *writer = wal_writer_latch();

	if (pgWalUsage.wal_bytes - seen < NUDGE_BYTES || !writer)
		return;
	seen = pgWalUsage.wal_bytes;
	SetLatch(writer);
}

static void
nudger_start(void)
{
	if (nudger == MAX_TIMEOUTS)
		nudger = RegisterTimeout(USER_TIMEOUT, nudge);
	if (!get_timeout_active(nudger))
		enable_timeout_every(nudger, GetCurrentTimestamp(), NUDGE_MS);
}

void
wal_rest(void)
{
	if (nudger != MAX_TIMEOUTS)
		disable_timeout(nudger, false);
}

/* Returns the next segment up to that one that nobody has seen to, or 0. */
static XLogSegNo
segment_claim(XLogSegNo current, XLogSegNo last)
{
	XLogSegNo segment;

	shared_lock();
	segment = Max(shared->wal_prepared, current) + 1;
	if (segment <= last)
		shared->wal_prepared = segment;
	shared_unlock();
	return segment <= last ? segment : 0;
}

/* After each task. */
void
wal_prepare_ahead(void)
{
	static uint64 seen;
	uint64 written = pgWalUsage.wal_bytes - seen;
	XLogSegNo current;
	XLogSegNo segment;
	uint64 ahead;

	if (written < (uint64) wal_segment_size / 4)
		return;
	seen = pgWalUsage.wal_bytes;
	nudger_start();

	/* Our next task and the others' will write about as much again. */
	ahead = Min(MIN_AHEAD + 3 * written / wal_segment_size,
				(uint64) Min(MAX_AHEAD, XLogMBVarToSegs(max_wal_size_mb,
														wal_segment_size) /
											4));
	XLByteToSeg(XactLastCommitEnd, current, wal_segment_size);
	while ((segment = segment_claim(current, current + ahead)) != 0)
		close(XLogFileInit(segment, GetWALInsertionTimeLine()));
}
