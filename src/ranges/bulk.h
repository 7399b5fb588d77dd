/*
 * bulk.h
 *		Inserting a range's rows a page at a time.
 */
#ifndef FANOUT_RANGES_BULK_H
#define FANOUT_RANGES_BULK_H

extern void bulk_allow(void);

#endif
