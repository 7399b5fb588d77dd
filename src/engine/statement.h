/*
 * statement.h
 *		Running a task's SQL.
 */
#ifndef FANOUT_STATEMENT_H
#define FANOUT_STATEMENT_H

#include "nodes/params.h"
#include "nodes/parsenodes.h"
#include "tcop/dest.h"
#include "utils/snapshot.h"

#define STATEMENT_ATOMIC_HINT                                                  \
	"Submit the job with atomic => false, for statements that commit by "      \
	"themselves."

extern int64 statement_run(const char *text, ParamListInfo params, bool atomic);
extern int64 statement_run_at(const char *text, Snapshot snapshot,
							  DestReceiver *dest);
extern char *statement_text(const char *script, const RawStmt *statement);
extern void statement_require_runnable(Node *statement, bool atomic);
extern void statement_refuse_open_block(void);
extern bool statement_ran_utility(void);

/* Is this how an atomic task fails that should not have been one? */
static inline bool
statement_wanted_to_commit(int code)
{
	return code == ERRCODE_INVALID_TRANSACTION_TERMINATION ||
		   code == ERRCODE_ACTIVE_SQL_TRANSACTION;
}

#endif
