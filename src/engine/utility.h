/*
 * utility.h
 *		The commands of other sessions that concern us.
 */
#ifndef FANOUT_UTILITY_H
#define FANOUT_UTILITY_H

extern void utility_init(void);

#endif
