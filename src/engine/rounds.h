/*
 * rounds.h
 *		Which database the launcher sends the keeper to, and when.
 */
#ifndef FANOUT_ROUNDS_H
#define FANOUT_ROUNDS_H

#include "datatype/timestamp.h"

extern TimestampTz rounds_continue(TimestampTz now, bool *keeper_waits);

#endif
