/*
 * pg_fanout.c
 *		What happens when the server loads the library.
 *
 * README.md, beside this file, explains how the parts fit together.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"

#include "engine/engine.h"
#include "kinds/kinds.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	/* Loaded any other way, each function explains what is missing. */
	if (!process_shared_preload_libraries_in_progress)
		return;

	kind_register(&submit_kind);
	kind_register(&for_each_kind);
	kind_register(&queue_kind);
	kind_register(&flow_kind);
	kind_register(&split_kind);
	kind_register(split_blocks_kind());
	kind_register(&split_shards_kind);
	kind_register(&copy_kind);
	engine_init();
	queue_init();
}
