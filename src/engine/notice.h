/*
 * notice.h
 *		Standing in for the client that a worker does not have.
 */
#ifndef FANOUT_NOTICE_H
#define FANOUT_NOTICE_H

#include "engine/shared.h"

extern void notice_redirect(void);
extern void notice_reset(void);
extern ArrayType *notice_collect(void);
extern const Note *notice_last_error(void);

#endif
