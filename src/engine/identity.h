/*
 * identity.h
 *		Giving a worker the role and the settings of a job's submitter.
 */
#ifndef FANOUT_IDENTITY_H
#define FANOUT_IDENTITY_H

#include "store/job.h"

/* In the submitter */
extern void identity_require_connect(Oid role);
extern ArrayType *identity_capture(void);
extern List *identity_exports(ArrayType *session);

/* In a worker */
extern void identity_connect(Oid database, Oid role, bool can_login);
extern void identity_assume(const Job *job);
extern bool identity_is_in_doubt(void);
extern void identity_verify(void);

#endif
