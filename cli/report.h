/*
 * report.h
 *	  A job as one self-contained HTML page.
 */
#ifndef FANOUT_CLI_REPORT_H
#define FANOUT_CLI_REPORT_H

#include "libpq-fe.h"

/* "conn" is in no transaction. For an unknown job nothing is written. */
extern void report_write(PGconn *conn, long long job, FILE *out);

#endif
