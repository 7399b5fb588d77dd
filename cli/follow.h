/*
 * follow.h
 *		Waiting for a job, and saying how it went.
 */
#ifndef FANOUT_CLI_FOLLOW_H
#define FANOUT_CLI_FOLLOW_H

#include "fail.h"

extern void follow_catch_interrupt(void);
extern ExitCode follow(const char *job, bool is_ours);

#endif
