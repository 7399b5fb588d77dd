/*
 * arguments.h
 *		A task's arguments: values in, text in the table, parameters out.
 */
#ifndef FANOUT_ARGUMENTS_H
#define FANOUT_ARGUMENTS_H

#include "nodes/params.h"

#include "store/task.h"

constexpr int MAX_ARGUMENTS = 1000;

typedef struct Codec Codec;

extern bool type_contains(Oid type, bool (*test)(Oid type));
extern ArrayType *arguments_types(const Oid *types, int count);
extern Codec *arguments_codec(const Job *job);
extern ArrayType *arguments_pack(Codec *codec, const Datum *values,
								 const bool *nulls);
extern ParamListInfo arguments_unpack(Codec *codec, ArrayType *args);
extern ParamListInfo arguments_of(const Job *job, const Task *task);
extern int32 arguments_shape(const Job *job);
extern void arguments_require_fit(const Job *job, const Task *task);
extern ArrayType *arguments_from_strings(const char *const *strings, int count);
extern char **arguments_to_strings(ArrayType *args);
extern char *arguments_label(ArrayType *args);

#endif
