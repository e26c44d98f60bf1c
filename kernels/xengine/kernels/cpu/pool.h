/* Threads that are kept between calls, since starting them can take as long as a call's work. */
#ifndef XENGINE_POOL_H
#define XENGINE_POOL_H

#include "correlate.h"

/* Call work(context, 0) here and work(context, k), for some of 0 < k < n_seats, in other threads,
 * and return when all have returned. Seat 0 must be able to finish alone: the others stay empty if
 * the pool is busy with another caller or the system refuses it a thread.
 */
INTERNAL void share_work(void (*work)(void *context, ptrdiff_t seat), void *context,
                         ptrdiff_t n_seats);

#endif
