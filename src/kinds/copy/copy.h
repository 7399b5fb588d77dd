/*
 * copy.h
 *		The parts of a copy, and what its files ask of each other.
 *
 * README.md, beside this file, explains the terms and the reasoning.
 */
#ifndef FANOUT_COPY_H
#define FANOUT_COPY_H

#include "compat.h"
#include "engine/kind.h"
#include "engine/submit.h"
#include "kinds/copy/describe.h"
#include "ranges/range.h"
#include "remote/mark.h"

/* These numbers are stored. */
typedef enum CopyStage
{
	STAGE_PLAN,
	STAGE_ROWS,
	STAGE_INDEXES,
	STAGE_STATISTICS,
	STAGE_FINISH,
	STAGE_DONE
} CopyStage;

typedef enum Division
{
	BY_NOTHING, /* one chunk */
	BY_BLOCKS,
	BY_KEY
} Division;

/* A part of a source that is cut into chunks by itself, such as a partition. */
typedef struct Portion
{
	char *server;
	char *relation;
	bool only;
	char *from; /* for SQL: it has the source's name and columns */
	int64 division;
	bool held;	  /* it is read at the holder's moment */
	bool sifted;  /* not every row in a block is for us */
	bool complex; /* see signatures_read */

	/* Not stored: a view or foreign table, whose rows may differ at each reading */
	bool unsteady;

	bool planned;
	char *order_test; /* if it is cut by key: see key_order_test */
	char *signature;  /* at the latest moment */
} Portion;

/* A table that was divided into portions for these descendants. */
typedef struct Family
{
	char *server;
	char *relation;
	List *leaves;
} Family;

/* For a target that we create */
typedef struct IndexPlan
{
	char *name;
	bool unique;

	/* From USING on; NULL if only its constraint can make it */
	char *definition;

	char *constraint; /* PRIMARY KEY and so on, or NULL */
	char *timing;	  /* DEFERRABLE and so on */
} IndexPlan;

/* One source and its target.  Names are quoted, unless it says otherwise. */
typedef struct Transfer
{
	char *source;
	List *source_types; /* of the inputs */
	char *condition;	/* that its rows meet, or NULL */
	List *portions;
	List *families;

	char *server; /* the target's */
	char *schema;
	char *name; /* not quoted */
	char *target;
	List *inputs;  /* the source's columns that are copied */
	List *outputs; /* for each, what to select for a stream */
	bool binary;
	List *columns; /* of the target, which get values */
	List *types;
	bool serial; /* the target must get its rows in one statement */
	bool has_triggers;
	bool complex;	   /* the target has descendants */
	bool irreversible; /* taking its rows out would not undo that statement */
	int64 wave;		   /* its foreign keys point at targets of earlier ones */

	/* If the target is a shard: what stands for it here.  See shards.c. */
	char *parent;
	char *partition;
	List *partitions; /* all, for the one transfer that looks for stray rows */

	/* A table of ours to load into, if not the target itself */
	char *staging;
	char *definition; /* its columns, as for CREATE TABLE */
	bool creates;	  /* it becomes the target */
	char *shape;	  /* of a target that can take over its files */
	bool published;	  /* a publication might take it in */
	List *indexes;

	/* Of the table that is loaded, when it was last looked at */
	char *signature;
	char *identity;
} Transfer;

/* A snapshot of one server. */
typedef struct Moment
{
	char *server;
	char *export;	/* for SET TRANSACTION SNAPSHOT */
	char *snapshot; /* as text */
	char *origin;	/* the history that xids and positions belong to; or NULL */
	int64 position; /* in the WAL */
	bool flushed;	/* up to there */
	char *era;		/* when its statistics were last reset, as by a crash */
	int64 xmin;

	/* If there is none */
	int64 code;
	char *error;
} Moment;

/* The job's spec. */
typedef struct Copy
{
	char *server; /* the sources' */
	char *mode;
	char *filter;
	char *key;
	bool consistent;
	int64 chunk_bytes;
	List *transfers;
	List *recipes; /* one, if the rows come from a statement of split's */

	int64 stage;
	int64 bytes;
	int64 holder;
	List *moments;
	TimestampTz resumed_at; /* the job's, when we last looked */
	int64 best;				/* the most chunks that were ever finished */
	int64 rounds;			/* snapshots lost since then */

	/* Not stored: target servers that this turn leaves alone */
	List *finished;
	List *absent; /* down, while there are others */

	/* Not stored: it was resumed when a cancel had removed its marks somewhere */
	bool half_cleared;
} Copy;

/* A task's arguments, and once it is done, all that is needed to take it back. */
typedef struct Chunk
{
	int64 bytes;
	int64 transfer;
	int64 portion;
	char *low; /* TIDs, the second left out; or else */
	char *high;
	char *condition;
	char *statement; /* instead of rows: SQL for the target's server */

	/* What was read */
	bool copied;
	int64 holder;
	char *origin;
	char *era;
	int64 position;
	bool flushed;
	int64 xmin;
	char *signature;
	char *census; /* see chunk_census */

	/* What was written */
	int64 rows;
	int64 xid; /* 0: they cannot be taken out */
	int64 first_block;
	int64 last_block;
	char *identity;
} Chunk;

/* A task, other than the director, with its arguments read. */
typedef struct Entry
{
	Task *task;
	Chunk *chunk;
	Transfer *transfer;
	Portion *portion; /* NULL for a statement */
} Entry;

constexpr int DIRECTOR = 1; /* the task's id */

/* A task's flags */
constexpr int CHUNK_LOST = 1 << 0;	/* it could not read at the moment */
constexpr int CHUNK_STALE = 1 << 1; /* its rows must come out of the target */
constexpr int DIRECTOR_AGAIN = 1 << 2;
constexpr int DIRECTOR_LATER = 1 << 3;

/* This bit and those above it count turns in a row that released nothing */
constexpr int DIRECTOR_MISS = 1 << 8;

/* Runs a statement of split's for a range.  Sets *irreversible if it is. */
typedef int64 (*RangeRunner)(const Recipe *recipe, const Range *range,
							 const Site *site, bool *irreversible);

/* copy.c */
extern void copy_submit_statement(Submission *submission, Recipe *recipe,
								  const char *source, const char *target,
								  int64 chunk_bytes, bool irreversible);

/* spec.c */
extern Copy *copy_read(const Job *job);
extern const Copy *copy_of(const Job *job);
extern void copy_write(Copy *copy, Job *job);
extern char *moments_format(List *moments);
extern List *moments_parse(const char *text);
extern Chunk *chunk_parse(const char *text);
extern char *chunk_format(const Chunk *chunk);
extern void chunk_write(const Chunk *chunk, Task *task);
extern Entry *entry_of(const Copy *copy, Task *task);
extern void entry_clear(Entry *entry);
extern List *entries_list(const Copy *copy, const Job *job);
extern List *copy_target_servers(const Copy *copy);
extern List *copy_transfers_to(const Copy *copy, const char *server);

/* source.c */
extern void sources_divide(Copy *copy);
extern void sources_require_types(const Copy *copy);
extern bool families_have_changed(const Copy *copy, const char *server);

/* chunks.c */
extern List *chunks_plan(Copy *copy, const char *server, bool held);
extern char *chunk_rows_sql(const Copy *copy, const Entry *entry);

/* moment.c */
extern char *moments_hold(const Job *job, bool *here);
extern bool moments_adopt(const Job *job, Copy *copy);
extern Moment *moment_at(const Copy *copy, const char *server);
[[noreturn]] extern void moment_raise(const Moment *moment);
[[noreturn]] extern void moment_lose(void);
extern Site moment_enter(const Job *job, const Copy *copy,
						 const Portion *portion);
extern void moment_leave(Site *site);
extern bool moment_follows(const Moment *moment, const Chunk *chunk,
						   bool flushed);
extern bool moment_is_flushed(const Moment *moment, const Site *site);
extern char *site_origin(const Site *site);

/* transfer.c */
extern void chunk_copy(const Job *job, Entry *entry, RangeRunner runner);
extern bool chunk_verify(const Job *job, Entry *entry);

/* ledger.c */
extern Mark copy_mark(const Job *job, const char *server, int64 task);
extern void target_begin(const Site *site);
extern void entry_adopt(Entry *entry, const char *note);
extern List *ledger_open(Copy *copy, const Job *job, List *entries);
extern void ledger_close(const Copy *copy, List *pages, bool all);

/* director.c */
extern void director_run(const Job *job, Task *task);
extern void director_tidy(Job *job);

/* staging.c */
extern void stagings_require_free(const Site *site, const List *transfers);
extern void targets_note(const Site *site, const List *transfers);

extern void targets_review(Copy *copy, List *entries, bool resumed);
extern void targets_discard(const Copy *copy, const Job *job);

/* undo.c */
extern bool undo_stale(Copy *copy, List *entries);
extern void undo_all(Copy *copy, List *entries);
extern bool undo_what_is_left(Copy *copy, List *entries, const Job *job);
[[noreturn]] extern void cannot_resume(const Transfer *transfer,
									   const char *reason);

/* finish.c */
extern List *finish_indexes(const Copy *copy, const Job *job);
extern List *finish_statistics(const Copy *copy);
extern void finish_shards(const Copy *copy);
extern void finish_targets(const Copy *copy, const Job *job,
						   const char *server);

/* replace.c */
extern void replace_targets(const Site *site, List *transfers);

/* task.c */
extern int64 copy_run(const Job *job, Task *task, RangeRunner runner);

static inline bool
copy_mode_is(const Copy *copy, const char *mode)
{
	return strcmp(copy->mode, mode) == 0;
}

/* The table that a transfer's rows go into. */
static inline char *
transfer_table(const Transfer *transfer)
{
	return transfer->staging ? transfer->staging : transfer->target;
}

static inline Probe
transfer_probe(const Transfer *transfer)
{
	return (Probe) {transfer_table(transfer), false, transfer->complex,
					transfer->signature};
}

static inline Probe
portion_probe(const Portion *portion)
{
	return (Probe) {portion->relation, portion->only, portion->complex,
					portion->signature};
}

/* Has a turn of the director made that server's tables ready? */
static inline bool
targets_are_prepared(const Copy *copy, const char *server)
{
	return ((Transfer *) linitial(copy_transfers_to(copy, server)))
			   ->signature != nullptr;
}

/* A source may be on the same server, and needs a connection of its own. */
static inline Site
target_site(const char *server)
{
	return (Site) {.server = server, .line = 1};
}

static inline bool
entry_is_blocked(const Entry *entry)
{
	return entry->task->state == TASK_BLOCKED;
}

#endif
