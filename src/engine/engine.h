/*
 * engine.h
 *		Setting the engine up, and checking that it can be used.
 */
#ifndef FANOUT_ENGINE_H
#define FANOUT_ENGINE_H

extern int fanout_max_workers;
extern int fanout_keep_history;

extern void engine_init(void);
extern int engine_cores(void);
extern void engine_require(void);
extern void engine_require_primary(const char *function);
extern void engine_require_writable(const char *function);

#endif
