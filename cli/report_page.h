/*
 * report_page.h
 *	  What the parts of a report share.
 */
#ifndef FANOUT_CLI_REPORT_PAGE_H
#define FANOUT_CLI_REPORT_PAGE_H

#include "libpq-fe.h"

typedef struct Page
{
	PGconn *conn;
	FILE *out;
	const char *job;	/* its id */
	const char *family; /* an array of that and its descendants' ids */
	int descendants;
} Page;

/* A row of a result, whose columns are read by name. NULL is "" or 0. */
typedef struct Record
{
	const PGresult *result;
	int row;
} Record;

#define foreach_record(record, rows)                                           \
	for (Record record = {(rows), 0}; (record).row < PQntuples(rows);          \
		 (record).row++)

/* SQL for a task's end and length. Both are NULL unless it has run, or runs. */
#define TASK_END                                                                  \
	"CASE WHEN state IN ('running', 'waiting') THEN greatest(now(), started_at) " \
	"WHEN state <> 'pending' THEN finished_at END"
#define TASK_SECONDS "date_part('epoch', " TASK_END " - started_at)"

/* SQL that picks the tasks of the family $1 that have both. */
#define FROM_TIMED_TASKS                                                           \
	" FROM fanout.tasks WHERE job = ANY ($1::bigint[]) AND started_at IS NOT NULL" \
	" AND state <> 'pending'"                                                      \
	" AND (finished_at IS NOT NULL OR state IN ('running', 'waiting'))"

/* report_page.c */
extern const char *record_text(Record record, const char *column);
extern double record_number(Record record, const char *column);
extern bool record_has(Record record, const char *column);
extern void page_print(const Page *page, const char *format, ...)
	pg_attribute_printf(2, 3);
extern void page_fill(const Page *page, const char *template, Record record);
extern void page_count(const Page *page, double count);
extern void page_duration(const Page *page, double seconds);

/* report_flow.c */
extern void report_flow(const Page *page);

/* report_style.c */
extern const char report_style[];

/* report_timeline.c */
extern void report_timeline(const Page *page, bool by_rows);

#endif
