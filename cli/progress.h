/*
 * progress.h
 *		The progress bar, or the lines that stand in for it.
 */
#ifndef FANOUT_CLI_PROGRESS_H
#define FANOUT_CLI_PROGRESS_H

#include "libpq-fe.h"

extern PGresult *progress_fetch(const char *job);
extern void progress_show(const char *job, const PGresult *row);
extern void progress_clear(void);
extern char *progress_summary(const PGresult *row);

#endif
