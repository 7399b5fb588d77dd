/*
 * ask.h
 *		Running the governor's queries, whose answers may hold a job back.
 */
#ifndef FANOUT_ASK_H
#define FANOUT_ASK_H

#include "engine/lag.h"
#include "store/job.h"

#define PAUSE_WHEN_FORM                                                        \
	"pause_when must be one read-only query that returns one boolean"

extern bool ask_run(const Job *job, LagSurvey *survey);
extern char *ask_wrap_query(const char *text);

#endif
