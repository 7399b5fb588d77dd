/*
 * grant.h
 *		The roles, other than its owner, that may add tasks to a job.
 */
#ifndef FANOUT_GRANT_H
#define FANOUT_GRANT_H

#include "nodes/pg_list.h"

extern List *grant_list_roles(int64 job);
extern void grant_set(int64 job, Oid role, bool granted);
extern void grant_forget(int64 job);

#endif
