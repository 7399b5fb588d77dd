/*
 * remote.h
 *		What split does in other ways, or in addition, for other servers.
 */
#ifndef FANOUT_SPLIT_REMOTE_H
#define FANOUT_SPLIT_REMOTE_H

#include "datatype/timestamp.h"

#include "kinds/split/analysis.h"

/* A statement as one partition of its table needs it. */
typedef struct Shard
{
	char *partition;
	char *server; /* NULL: it is here */
	char *statement;
} Shard;

/* clock.c */
extern Refusal *clock_fix(char **text, TimestampTz time);

/* hidden.c */
extern Refusal *check_hidden(const Analysis *analysis, bool *side_effects);

/* shards.c */
extern Refusal *shards_of(const char *text, const char *relation,
						  List **shards);

#endif
