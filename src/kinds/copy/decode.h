/*
 * decode.h
 *		Reading rows in COPY's binary format.
 */
#ifndef FANOUT_COPY_DECODE_H
#define FANOUT_COPY_DECODE_H

#include "executor/tuptable.h"

/* The signature, no flags and no extension */
extern const char binary_header[19];

typedef struct Decoder Decoder;

extern Decoder *decoder_create(TupleDesc desc, const List *attnums);
extern bool decoder_read(Decoder *decoder, char *data, int length,
						 TupleTableSlot *row);
extern const char *decoder_column(const Decoder *decoder);

#endif
