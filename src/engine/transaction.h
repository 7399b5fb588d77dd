/*
 * transaction.h
 *		The transactions of our own processes.
 */
#ifndef FANOUT_TRANSACTION_H
#define FANOUT_TRANSACTION_H

extern void transaction_start(void);
extern void transaction_begin(void);
extern void transaction_make_durable(void);
extern void transaction_commit(void);
extern void transaction_flush(void);
extern ErrorData *transaction_try(void (*function)(void *arg), void *arg);

#endif
