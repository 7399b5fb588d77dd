/*
 * wal.c
 *		Creating WAL segments before they are needed.
 *
 * A large job soon uses up the segments that checkpoints have recycled.  Whoever
 * first needs a new one then fills and syncs it while holding the WAL write lock,
 * and every other writer in the server stands still.  A worker that writes much
 * therefore creates the next few between its tasks, holding nothing.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "executor/instrument.h"

#include "engine/shared.h"
#include "engine/wal.h"

/* In segments */
#define MIN_AHEAD 2
#define MAX_AHEAD 16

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

	/* Our next task and the others' will write about as much again. */
	ahead = Min(MIN_AHEAD + 3 * written / wal_segment_size,
				(uint64) Min(MAX_AHEAD, XLogMBVarToSegs(max_wal_size_mb,
														wal_segment_size) /
											4));
	XLByteToSeg(XactLastCommitEnd, current, wal_segment_size);
	while ((segment = segment_claim(current, current + ahead)) != 0)
		close(XLogFileInit(segment, GetWALInsertionTimeLine()));
}
