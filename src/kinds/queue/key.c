/*
 * key.c
 *		Comparing requests by some of their arguments.
 *
 * Arguments are compared by their text, unless equal values of the type can
 * read differently, as 1.0 and 1.00 do.  Hashes are stored, and one of the text
 * is the same after a restore, which that of an enum's OID would not be.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "engine/strings.h"
#include "kinds/queue/queue.h"

typedef struct Part
{
	int index;			  /* of the argument */
	TypeCacheEntry *type; /* NULL: go by the text */
} Part;

struct Key
{
	int count;
	Part parts[FLEXIBLE_ARRAY_MEMBER];
};

static TypeCacheEntry *
type_comparison(Oid type)
{
	TypeCacheEntry *entry =
		lookup_type_cache(getBaseType(type),
						  TYPECACHE_EQ_OPR_FINFO |
							  TYPECACHE_HASH_EXTENDED_PROC_FINFO);

	/* The text of these is exact, and hashes better than the value does. */
	if (entry->typbyval && entry->type_id != FLOAT4OID &&
		entry->type_id != FLOAT8OID)
		return nullptr;
	return OidIsValid(entry->hash_extended_proc) &&
				   !type_contains(type, type_is_enum)
			   ? entry
			   : nullptr;
}

/* From the queue's "order_by" or "unique_by", if it has that. */
Key *
key_describe(const Job *job, const char *setting)
{
	char *list = job_spec(job, setting);
	Key *key;

	if (!list)
		return nullptr;

	key = palloc0(offsetof(Key, parts) + strlen(list) * sizeof(Part));
	while (*list != '}')
	{
		int index = (int) strtol(list + 1, &list, 10) - 1;

		key->parts[key->count++] =
			(Part){index, type_comparison(job_param_types(job)[index])};
	}
	return key;
}

/* The arguments are given both ways.  The hash is never zero. */
int64
key_hash(Key *key, const Datum *values, ArrayType *args)
{
	char **texts = arguments_to_strings(args);
	uint64 hash = 0;

	for (int i = 0; i < key->count; i++)
	{
		Part *part = &key->parts[i];
		const char *text = texts[part->index];
		uint64 one = 0;

		if (text && part->type)
			one = DatumGetUInt64(
				FunctionCall2Coll(&part->type->hash_extended_proc_finfo,
								  part->type->typcollation, values[part->index],
								  UInt64GetDatum(0)));
		else if (text)
			one = hash_bytes_extended((const unsigned char *) text,
									  (int) strlen(text), 0);
		/* The hash of a numeric ignores its sign. */
		if (text && part->type && part->type->type_id == NUMERICOID)
			one += text[0] == '-';
		hash = hash_combine64(hash, one);
	}
	return (int64) (hash | 1);
}

/* A NULL equals a NULL. */
bool
key_equal(Key *key, Codec *codec, ArrayType *a, ArrayType *b)
{
	char **texts_a = arguments_to_strings(a);
	char **texts_b = arguments_to_strings(b);

	for (int i = 0; i < key->count; i++)
	{
		Part *part = &key->parts[i];
		const char *text_a = texts_a[part->index];
		const char *text_b = texts_b[part->index];

		if (string_equal(text_a, text_b))
			continue;
		if (!text_a || !text_b || !part->type ||
			!DatumGetBool(FunctionCall2Coll(
				&part->type->eq_opr_finfo, part->type->typcollation,
				arguments_unpack(codec, a)->params[part->index].value,
				arguments_unpack(codec, b)->params[part->index].value)))
			return false;
	}
	return true;
}
