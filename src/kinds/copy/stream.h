/*
 * stream.h
 *		Rows on their way, in one of COPY's formats.
 */
#ifndef FANOUT_COPY_STREAM_H
#define FANOUT_COPY_STREAM_H

#include "commands/copy.h"
#include "storage/lockdefs.h"

#include "kinds/copy/copy.h"

/* As in the protocol, a message has one row, and the first has the header too. */
typedef struct Stream
{
	bool (*fetch)(struct Stream *stream); /* returns false at the end */
	bool binary;
	bool ended;
	int64 rows; /* once it has ended: as its origin counted them */

	/* What is left of the current message, which may be written to */
	char *data;
	int length;
} Stream;

/* stream.c */
extern Stream *stream_open(const Site *site, const char *query, bool binary);
extern bool stream_next(Stream *stream);
extern CopyFromState stream_parse(Stream *stream, int level, Relation table,
								  const List *columns);
extern Relation table_open_named(const char *name, LOCKMODE mode);

/* encode.c */
typedef struct Encoder Encoder;
extern Encoder *encoder_create(TupleDesc desc, bool binary);
extern bool encoder_write(Encoder *encoder, TupleTableSlot *row,
						  Stream *stream);

/* route.c */
extern Stream *stream_route(Stream *input, const Transfer *transfer);

/* load.c: these return the rows that were inserted. */
extern int64 load_stream(Stream *stream, const Transfer *transfer);
extern int64 send_stream(Stream *stream, const Site *site,
						 const Transfer *transfer);

#endif
