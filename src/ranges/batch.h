/*
 * batch.h
 *		Inserting rows a page at a time, as COPY does.
 */
#ifndef FANOUT_RANGES_BATCH_H
#define FANOUT_RANGES_BATCH_H

#include "nodes/execnodes.h"

typedef struct Batch Batch;

extern bool batch_suits(Relation table);
extern Batch *batch_begin(EState *estate, ResultRelInfo *target);
extern void batch_add(Batch *batch, TupleTableSlot *row);
extern void batch_end(Batch *batch);

#endif
