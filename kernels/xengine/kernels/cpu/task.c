/* Run one task: pack each block of samples, multiply its panels and add to the outputs. */
#include <string.h>

#include "task.h"

static int is_diagonal(const Task *task) { return task->rows.first == task->columns.first; }

static Panels shape_panels(int8_t *data, ptrdiff_t n_samples, ptrdiff_t n_lanes)
{
    const ptrdiff_t n_pairs = round_up(divide_up(n_samples, 2), PAIR_MULTIPLE);
    /* The spare cache line keeps the panels from competing for the same cache sets. */
    return (Panels){data, divide_up(n_lanes, PANEL_LANES), n_pairs, n_pairs * PAIR_BYTES + 64};
}

static void *take(uintptr_t *address, ptrdiff_t n_bytes)
{
    const uintptr_t start = (*address + 63) / 64 * 64;
    *address = start + n_bytes;
    return (void *)start;
}

uintptr_t place_scratch(Scratch *scratch, uintptr_t address, const Task *largest)
{
    const Panels panels = shape_panels(NULL, smaller(largest->samples.count, BLOCK_SAMPLES),
                                       largest->channels.count * largest->rows.count);
    const ptrdiff_t packed = panels.n_panels * panels.stride;
    const ptrdiff_t n_lanes = panels.n_panels * PANEL_LANES;
    const ptrdiff_t n_sums = largest->lock ? 2 * n_lanes * largest->columns.count : 0;
    scratch->packed_rows = take(&address, packed);
    scratch->packed_columns = take(&address, packed);
    scratch->prepared_rows = take(&address, ROW_GROWTH * packed);
    scratch->prepared_columns = take(&address, COLUMN_GROWTH * STRIP_PANELS * panels.stride);
    scratch->rows = take(&address, n_lanes * sizeof(Row));
    scratch->sums = take(&address, n_sums * sizeof(int64_t));
    scratch->clipped = take(&address, n_lanes * sizeof(int64_t));
    scratch->fourth = take(&address, n_lanes * sizeof(double));
    return address;
}

/* Where the sums of a row of a task, counted from its corner, start in the job's output. */
static int64_t *output_row(const Job *job, const Task *task, ptrdiff_t channel, ptrdiff_t row)
{
    const ptrdiff_t n = job->voltages.n_inputs, i = task->rows.first + row;
    const ptrdiff_t baseline = i * (i + 1) / 2 + task->columns.first;
    return job->sums + 2 * ((task->channels.first + channel) * (n * (n + 1) / 2) + baseline);
}

static void start_task(const Job *job, const Task *task, const Scratch *scratch)
{
    int64_t *own_sums = scratch->sums;
    ptrdiff_t lane = 0;
    for (ptrdiff_t channel = 0; channel < task->channels.count; channel++)
        for (ptrdiff_t row = 0; row < task->rows.count; row++) {
            const ptrdiff_t first = channel * task->columns.count;
            const ptrdiff_t length = is_diagonal(task) ? row + 1 : task->columns.count;
            int64_t *sums = task->lock ? own_sums : output_row(job, task, channel, row);
            scratch->rows[lane++] = (Row){sums, first, first + length};
            own_sums += task->lock ? 2 * length : 0;
        }
    for (const ptrdiff_t end = scratch->rows[lane - 1].end; lane % PANEL_LANES; lane++)
        scratch->rows[lane] = (Row){NULL, end, end};
    memset(scratch->sums, 0, (own_sums - scratch->sums) * sizeof(int64_t));
    memset(scratch->clipped, 0, lane * sizeof(int64_t));
    memset(scratch->fourth, 0, lane * sizeof(double));
}

static void finish_task(const Job *job, const Task *task, const Scratch *scratch)
{
    if (task->lock)
        pthread_mutex_lock(task->lock);
    for (ptrdiff_t channel = 0, lane = 0; channel < task->channels.count; channel++)
        for (ptrdiff_t row = 0; row < task->rows.count; row++, lane++) {
            const ptrdiff_t index =
                (task->channels.first + channel) * job->voltages.n_inputs + task->rows.first + row;
            if (job->clipped && is_diagonal(task))
                job->clipped[index] += scratch->clipped[lane];
            if (job->fourth && is_diagonal(task))
                job->fourth[index] += scratch->fourth[lane];
            if (task->lock) {
                const Row own = scratch->rows[lane];
                int64_t *sums = output_row(job, task, channel, row);
                for (ptrdiff_t k = 0; k < 2 * (own.end - own.first); k++)
                    sums[k] += own.sums[k];
            }
        }
    if (task->lock)
        pthread_mutex_unlock(task->lock);
}

static Panels pack(const Voltages *voltages, Range samples, Range channels, Range inputs,
                   int8_t *room)
{
    Voltages block = *voltages;
    block.data += samples.first * block.time_stride + channels.first * block.channel_stride +
                  inputs.first * block.input_stride;
    block.n_samples = samples.count;
    block.n_channels = channels.count;
    block.n_inputs = inputs.count;
    const Panels panels = shape_panels(room, samples.count, channels.count * inputs.count);
    pack_panels(&block, &panels);
    return panels;
}

/* Multiply each strip of column panels, while it is in cache, by the row panels that want it. */
static void multiply_block(const Path *path, const Panels *rows, const Panels *columns,
                           const Scratch *scratch)
{
    const ptrdiff_t row_stride = ROW_GROWTH * rows->stride;
    const ptrdiff_t column_stride = COLUMN_GROWTH * columns->stride;
    ptrdiff_t top = 0, n_prepared = 0;
    for (ptrdiff_t strip = 0; strip < columns->n_panels; strip += STRIP_PANELS) {
        const ptrdiff_t strip_end = smaller(strip + STRIP_PANELS, columns->n_panels);
        for (ptrdiff_t panel = strip; panel < strip_end; panel++)
            path->prepare_columns(columns->data + panel * columns->stride, columns->n_pairs,
                                  scratch->prepared_columns + (panel - strip) * column_stride);

        /* Neither `first` nor `end` ever falls from one row to the next. */
        while (scratch->rows[(top + 1) * PANEL_LANES - 1].end <= strip * PANEL_LANES)
            top++;
        for (ptrdiff_t panel = top; panel < rows->n_panels; panel++) {
            const Row *lanes = scratch->rows + panel * PANEL_LANES;
            const ptrdiff_t first = larger(strip, lanes[0].first / PANEL_LANES);
            const ptrdiff_t end =
                smaller(strip_end, divide_up(lanes[PANEL_LANES - 1].end, PANEL_LANES));
            if (first >= end)
                break;
            const int8_t *packed = rows->data + panel * rows->stride;
            int8_t *prepared = scratch->prepared_rows + panel * row_stride;
            if (panel == n_prepared) {
                path->prepare_rows(packed, rows->n_pairs, prepared);
                n_prepared++;
            }
            const Product product = {
                .packed_rows = packed,
                .prepared_rows = prepared,
                .prepared_columns = scratch->prepared_columns + (first - strip) * column_stride,
                .column_stride = column_stride,
                .n_column_panels = end - first,
                .first_column = first * PANEL_LANES,
                .n_pairs = rows->n_pairs,
                .rows = lanes,
            };
            prefetch_sums(&product);
            path->multiply(&product);
        }
    }
}

void run_task(const Job *job, const Path *path, const Task *task, const Scratch *scratch)
{
    start_task(job, task, scratch);
    const ptrdiff_t end = task->samples.first + task->samples.count;
    for (ptrdiff_t start = task->samples.first; start < end; start += BLOCK_SAMPLES) {
        const Range samples = {start, smaller(BLOCK_SAMPLES, end - start)};
        const Panels rows =
            pack(&job->voltages, samples, task->channels, task->rows, scratch->packed_rows);
        const Panels columns = is_diagonal(task) ? rows
                                                 : pack(&job->voltages, samples, task->channels,
                                                        task->columns, scratch->packed_columns);
        if (is_diagonal(task) && (job->clipped || job->fourth))
            for (ptrdiff_t panel = 0; panel < rows.n_panels; panel++)
                path->add_statistics(rows.data + panel * rows.stride, rows.n_pairs, job->clip_level,
                                     scratch->clipped + panel * PANEL_LANES,
                                     scratch->fourth + panel * PANEL_LANES);
        multiply_block(path, &rows, &columns, scratch);
    }
    finish_task(job, task, scratch);
}
