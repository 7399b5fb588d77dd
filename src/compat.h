/*
 * compat.h
 *		Whatever differs between the versions of PostgreSQL.
 */
#ifndef FANOUT_COMPAT_H
#define FANOUT_COMPAT_H

#include "catalog/pg_database.h"
#include "utils/acl.h"
#include "utils/guc_tables.h"

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 160000
#error "pg_fanout needs PostgreSQL 15"
#endif

/* All settings, with the custom ones that pg_settings hides. */
static inline struct config_generic **
settings_list(int *count)
{
	*count = GetNumConfigOptions();
	return get_guc_variables();
}

static inline bool
tablespace_permits(Oid tablespace, Oid role, AclMode mode)
{
	return pg_tablespace_aclcheck(tablespace, role, mode) == ACLCHECK_OK;
}

static inline bool
database_permits(Oid database, Oid role, AclMode mode)
{
	return pg_database_aclcheck(database, role, mode) == ACLCHECK_OK;
}

#endif
