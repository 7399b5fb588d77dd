/*
 * ledger.c
 *		A copy's done marks, on the servers of its targets.
 *
 * There the marks are the truth about which chunks are in, and a mark's note is
 * the chunk as its task left it.  Each turn of the director has one transaction on
 * each such server.  It begins by bringing our tasks into line with the marks, and
 * commits just before our own.  So a turn that is repeated finds its work done.
 *
 * The mark of task 0 shows that nobody has removed the others, keeps turns from
 * overlapping, and says whether the copy is finished there.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "engine/continuity.h"
#include "engine/transaction.h"
#include "kinds/copy/copy.h"

#define FINISHED "finished"

typedef struct LedgerPage
{
	Site site;
	Mark head;
	char *marks;   /* FROM and WHERE */
	List *entries; /* that had a mark */
} LedgerPage;

/* Two servers may be one database, so a mark's round tells them apart. */
Mark
copy_mark(const Job *job, const char *server, int64 task)
{
	return (Mark){job->uuid, task, string_hash(server, strlen(server) + 1)};
}

/* A transaction for writing to a target. */
void
target_begin(const Site *site)
{
	Remote *remote = site_remote(site);

	marks_table(remote);
	remote_query(remote,
				 psprintf("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; %s",
						  site_preamble(site, false)));
}

/* A chunk that was committed there, without our hearing of it. */
void
entry_adopt(Entry *entry, const char *note)
{
	Chunk *noted = chunk_parse(note);
	const Chunk *own = entry->chunk;

	if (!string_equal(noted->low, own->low) ||
		!string_equal(noted->high, own->high) ||
		!string_equal(noted->condition, own->condition))
		cannot_resume(entry->transfer,
					  "its done marks are those of other ranges");
	noted->bytes = own->bytes;
	noted->transfer = own->transfer;
	noted->portion = own->portion;
	noted->statement = nullptr;
	entry->chunk = noted;
}

static void
page_reconcile(LedgerPage *page, const Job *job, List *entries,
			   const List *rows)
{
	const char **notes = palloc0((job->tasks + 1) * sizeof(char *));
	ListCell *cell;

	foreach (cell, rows)
	{
		char **row = lfirst(cell);

		if (as_number(row[0]) >= 0 && as_number(row[0]) <= job->tasks)
			notes[as_number(row[0])] = row[1];
	}
	foreach (cell, entries)
	{
		Entry *entry = lfirst(cell);
		const char *note = notes[entry->task->id];

		if (!string_equal(entry->transfer->server, page->site.server))
			continue;
		if (note)
			page->entries = lappend(page->entries, entry);
		if (entry->chunk->copied == (note != nullptr))
			continue;
		if (note)
			entry_adopt(entry, note);
		else
			entry_clear(entry);
		entry->task->flags |= CHUNK_LOST;
	}
}

/*
 * Could a cancelled copy have cleared this server and removed its marks, without
 * our hearing of it?  Rows that were appended would have stayed, with their marks.
 */
static bool
may_be_cleared(const Copy *copy, const Job *job, List *entries,
			   const char *server)
{
	ListCell *cell;

	foreach (cell, entries)
	{
		Entry *entry = lfirst(cell);

		if (entry->chunk->copied && !entry->transfer->staging &&
			copy_mode_is(copy, "append") &&
			string_equal(entry->transfer->server, server))
			return false;
	}
	return job->untidy;
}

/* Returns a List of pages, for ledger_close.  Notes the servers that are finished. */
List *
ledger_open(Copy *copy, const Job *job, List *entries)
{
	List *pages = NIL;
	ListCell *cell;

	foreach (cell, copy_target_servers(copy))
	{
		LedgerPage *page = palloc0(sizeof(LedgerPage));
		List *head;

		if (!lfirst(cell))
			continue;
		page->site = target_site(lfirst(cell));
		if (!job->server && job_is_unfinished(job) &&
			copy->stage <= STAGE_ROWS && !site_is_up(&page->site))
		{
			copy->absent = lappend(copy->absent, lfirst(cell));
			continue;
		}

		/* Rows that an original has appended would come twice. */
		if (job_is_unfinished(job) && copy_mode_is(copy, "append") &&
			!targets_are_prepared(copy, page->site.server))
			continuity_require(job, &(Task){.id = DIRECTOR}, page->site.server,
							   true);
		target_begin(&page->site);
		page->head = copy_mark(job, page->site.server, 0);
		page->marks =
			psprintf("%s AND round = " INT64_FORMAT,
					 marks_of_job(site_remote(&page->site), job->uuid),
					 page->head.round);

		if (!targets_are_prepared(copy, page->site.server))
			site_catalog(&page->site,
						 "DELETE %s AND task > 0; %s ON CONFLICT DO NOTHING",
						 page->marks,
						 mark_insert(site_remote(&page->site), &page->head,
									 ""));
		head =
			site_catalog(&page->site, "SELECT note %s AND task = 0 FOR UPDATE",
						 page->marks);
		if (head == NIL && job_is_unfinished(job))
		{
			if (!may_be_cleared(copy, job, entries, page->site.server))
				cannot_resume(linitial(
								  copy_transfers_to(copy, page->site.server)),
							  "its done marks have been removed");
			page_reconcile(page, job, entries, NIL);
			copy->half_cleared = true;
		}

		if (head && string_equal(first_row(head)[0], FINISHED))
			copy->finished = lappend(copy->finished, lfirst(cell));
		else if (head)
			page_reconcile(page, job, entries,
						   site_catalog(&page->site, "SELECT task, note %s",
										page->marks));
		pages = lappend(pages, page);
	}
	return pages;
}

/* Removes the marks of chunks that were taken out, or all marks, and commits. */
void
ledger_close(const Copy *copy, List *pages, bool all)
{
	ListCell *outer;
	ListCell *cell;

	foreach (outer, pages)
	{
		LedgerPage *page = lfirst(outer);
		Remote *remote = site_remote(&page->site);
		List *tasks = NIL;

		foreach (cell, page->entries)
			if (copy->stage == STAGE_PLAN ||
				!((Entry *) lfirst(cell))->chunk->copied)
				tasks = lappend(tasks,
								psprintf(INT64_FORMAT,
										 ((Entry *) lfirst(cell))->task->id));
		if (all || tasks)
			site_catalog(&page->site,
						 "DELETE %s AND (%s OR task = ANY (%s::int8[]))",
						 page->marks, all ? "true" : "false",
						 strings_literal(tasks));
		if (copy->stage == STAGE_DONE && !all)
			remote_query(remote, mark_update(remote, &page->head, FINISHED));
	}
	/* The tasks that led to this turn must not come back after a crash here. */
	if (pages)
		transaction_flush();
	foreach (outer, pages)
		remote_query(site_remote(&((LedgerPage *) lfirst(outer))->site),
					 "COMMIT");
}
