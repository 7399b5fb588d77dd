/*
 * record.h
 *		A kind's structs as jsonb, for a job's spec or a task's arguments.
 */
#ifndef FANOUT_RECORD_H
#define FANOUT_RECORD_H

#include "utils/jsonb.h"

typedef enum FieldType
{
	FIELD_TEXT,	  /* char *, or NULL */
	FIELD_LIST,	  /* List of strings */
	FIELD_FLAG,	  /* bool */
	FIELD_INT,	  /* int64 */
	FIELD_NUMBER, /* double, rounded to a whole number */
	FIELD_RECORDS /* List of structs */
} FieldType;

typedef struct Field
{
	const char *name;
	size_t offset;
	FieldType type;
	const struct Record *record; /* of FIELD_RECORDS */
} Field;

/* What is kept of a struct.  A field that is missing comes back as zero. */
typedef struct Record
{
	size_t size;
	const Field *fields;
	int nfields;
} Record;

#define RECORD(type, fields) {sizeof(type), (fields), lengthof(fields)}
#define RECORD_FIELD(type, name, kind)                                         \
	{#name, offsetof(type, name), FIELD_##kind, nullptr}
#define RECORD_LIST(type, name, record)                                        \
	{#name, offsetof(type, name), FIELD_RECORDS, &(record)}

extern Jsonb *record_pack(const Record *record, const void *value);
extern void *record_unpack(const Record *record, Jsonb *packed);
extern char *record_format(const Record *record, const void *value);
extern void *record_parse(const Record *record, const char *text);

#endif
