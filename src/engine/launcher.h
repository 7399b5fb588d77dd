/*
 * launcher.h
 *		The process that starts all the others.
 */
#ifndef FANOUT_LAUNCHER_H
#define FANOUT_LAUNCHER_H

extern void launcher_register(void);
extern PGDLLEXPORT void fanout_launcher_main(Datum arg);

#endif
