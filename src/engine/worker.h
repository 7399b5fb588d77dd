/*
 * worker.h
 *		The process that runs the tasks of one job.
 */
#ifndef FANOUT_WORKER_H
#define FANOUT_WORKER_H

extern PGDLLEXPORT void fanout_worker_main(Datum arg);

#endif
