/* One thread's unit of work, and the memory in which it is done. */
#ifndef XENGINE_TASK_H
#define XENGINE_TASK_H

#include <pthread.h>

#include "correlate.h"

/* The arguments of one call. native.py mirrors this. */
typedef struct {
    Voltages voltages;
    int64_t *sums;    /* [channel, baseline, re/im] */
    int64_t *clipped; /* [channel, input], or NULL */
    double *fourth;   /* [channel, input], or NULL */
    int clip_level, max_threads, path;
} Job;

typedef struct {
    ptrdiff_t first, count;
} Range;

typedef struct {
    Range samples, channels, rows, columns; /* rows and columns: the same inputs, or disjoint */
    pthread_mutex_t *lock; /* guards outputs that other tasks add to as well; else NULL */
} Task;

typedef struct {
    int8_t *packed_rows, *packed_columns, *prepared_rows, *prepared_columns;
    Row *rows;
    int64_t *sums, *clipped; /* sums is used only by a task with a lock */
    double *fourth;
} Scratch;

/* Lay out room for tasks up to the size of `largest` at `address`, and return its end. */
INTERNAL uintptr_t place_scratch(Scratch *scratch, uintptr_t address, const Task *largest);
INTERNAL void run_task(const Job *job, const Path *path, const Task *task, const Scratch *scratch);

#endif
