/* Copy a block of voltages into panels, reading memory in the order in which it lies. */
#include <stdlib.h>
#include <string.h>

#include "correlate.h"

/* Successive samples are often pages apart, where the hardware does not prefetch. */
enum { PREFETCH_SAMPLES = 16 };

INLINE int8_t *lane_start(const Panels *panels, size_t lane)
{
    return panels->data + lane / PANEL_LANES * panels->stride + lane % PANEL_LANES * 4;
}

INLINE void prefetch_pair(const int8_t *sample, ptrdiff_t time_stride)
{
    const uintptr_t ahead = (uintptr_t)sample + PREFETCH_SAMPLES * time_stride;
    __builtin_prefetch((const void *)ahead, 0, 2);
    __builtin_prefetch((const void *)(ahead + time_stride), 0, 2);
}

INLINE void copy_pair(int8_t *to, const int8_t *from, ptrdiff_t time_stride)
{
    uint16_t pair[2];
    memcpy(&pair[0], from, 2);
    memcpy(&pair[1], from + time_stride, 2);
    memcpy(to, pair, 4);
}

/* copy_pair for a whole panel of adjacent lanes; compiles to two shuffles. */
INLINE void copy_panel_pair(int8_t *restrict to, const int8_t *from, ptrdiff_t time_stride)
{
    typedef uint16_t Sample __attribute__((may_alias, aligned(1)));
    const Sample *restrict early = (const Sample *)from;
    const Sample *restrict late = (const Sample *)(from + time_stride);
    Sample *pairs = (Sample *)to;
#pragma GCC unroll 1
    for (int lane = 0; lane < PANEL_LANES; lane++) {
        pairs[2 * lane] = early[lane];
        pairs[2 * lane + 1] = late[lane];
    }
}

/* Pack `n_pairs` pairs, from `pair` on, of lanes first..end-1, which are adjacent at `from`. */
INLINE void pack_adjacent_pairs(Panels panels, const int8_t *from, ptrdiff_t step, ptrdiff_t first,
                                ptrdiff_t end, ptrdiff_t pair, const int n_pairs)
{
    from += 2 * pair * step;
    panels.data += pair * PAIR_BYTES;
    for (int k = 0; k < n_pairs; k++)
        prefetch_pair(from + 2 * k * step + 2 * (end - first) - 1, step);
    for (ptrdiff_t lane = first; lane < end;) {
        const int8_t *samples = from + 2 * (lane - first);
        int8_t *to = lane_start(&panels, lane);
        if (lane % PANEL_LANES || lane + PANEL_LANES > end) {
            for (int k = 0; k < n_pairs; k++)
                copy_pair(to + k * PAIR_BYTES, samples + 2 * k * step, step);
            lane++;
            continue;
        }
        for (int k = 0; k < n_pairs; k++)
            prefetch_pair(samples + 2 * k * step, step);
        const ptrdiff_t line_end = smaller(lane + LINE_SAMPLES, end);
        for (; lane + PANEL_LANES <= line_end; lane += PANEL_LANES) {
            for (int k = 0; k < n_pairs; k++)
                copy_panel_pair(to + k * PAIR_BYTES, samples + 2 * k * step, step);
            to += panels.stride;
            samples += 2 * PANEL_LANES;
        }
    }
}

static void pack_adjacent(const Voltages *block, const Panels *panels, const int8_t *from,
                          ptrdiff_t first, ptrdiff_t end)
{
    const ptrdiff_t step = block->time_stride, n_pairs = block->n_samples / 2;
    /* Two pairs fill a cache line of a panel. */
    for (ptrdiff_t pair = 0; pair + 2 <= n_pairs; pair += 2)
        pack_adjacent_pairs(*panels, from, step, first, end, pair, 2);
    if (n_pairs % 2)
        pack_adjacent_pairs(*panels, from, step, first, end, n_pairs - 1, 1);
}

INLINE void pack_lane_by_lane(const Voltages *block, const Panels *panels, ptrdiff_t step)
{
    const ptrdiff_t n_pairs = block->n_samples / 2;
    for (ptrdiff_t channel = 0; channel < block->n_channels; channel++)
        for (ptrdiff_t input = 0; input < block->n_inputs; input++) {
            const int8_t *from =
                block->data + channel * block->channel_stride + input * block->input_stride;
            int8_t *to = lane_start(panels, channel * block->n_inputs + input);
            if (step == 2)
                for (ptrdiff_t byte = 0; byte < 4 * n_pairs; byte += 64)
                    __builtin_prefetch((const void *)((uintptr_t)from + 2 * block->input_stride + byte));
#pragma GCC unroll 4
            for (ptrdiff_t pair = 0; pair < n_pairs; pair++)
                copy_pair(to + pair * PAIR_BYTES, from + 2 * pair * step, step);
        }
}

static void pack_across_channels(const Voltages *voltages, const Panels *panels)
{
    /* Copies, since a store of bytes could otherwise be taken to change them. */
    const Voltages block = *voltages;
    const Panels to = *panels;
    for (ptrdiff_t pair = 0; pair < block.n_samples / 2; pair++)
        for (ptrdiff_t input = 0; input < block.n_inputs; input++) {
            const int8_t *from =
                block.data + 2 * pair * block.time_stride + input * block.input_stride;
            prefetch_pair(from, block.time_stride);
            prefetch_pair(from + (block.n_channels - 1) * block.channel_stride, block.time_stride);
            for (ptrdiff_t channel = 0; channel < block.n_channels; channel++)
                copy_pair(lane_start(&to, channel * block.n_inputs + input) + pair * PAIR_BYTES,
                          from + channel * block.channel_stride, block.time_stride);
        }
}

static void pack_odd_sample(const Voltages *block, const Panels *panels)
{
    const int8_t *last = block->data + (block->n_samples - 1) * block->time_stride;
    for (ptrdiff_t channel = 0; channel < block->n_channels; channel++)
        for (ptrdiff_t input = 0; input < block->n_inputs; input++)
            memcpy(lane_start(panels, channel * block->n_inputs + input) +
                       block->n_samples / 2 * PAIR_BYTES,
                   last + channel * block->channel_stride + input * block->input_stride, 2);
}

/* Spare lanes of the last panel keep old bytes: nothing computed from them is used. */
void pack_panels(const Voltages *block, const Panels *panels)
{
    const ptrdiff_t n_inputs = block->n_inputs, whole_pairs = block->n_samples / 2;
    if (whole_pairs < panels->n_pairs)
        for (ptrdiff_t panel = 0; panel < panels->n_panels; panel++)
            memset(panels->data + panel * panels->stride + whole_pairs * PAIR_BYTES, 0,
                   (panels->n_pairs - whole_pairs) * PAIR_BYTES);

    if (block->time_stride == 2)
        pack_lane_by_lane(block, panels, 2);
    else if (block->input_stride == 2 && block->channel_stride == 2 * n_inputs)
        pack_adjacent(block, panels, block->data, 0, block->n_channels * n_inputs);
    else if (block->input_stride == 2)
        for (ptrdiff_t channel = 0; channel < block->n_channels; channel++)
            pack_adjacent(block, panels, block->data + channel * block->channel_stride,
                          channel * n_inputs, (channel + 1) * n_inputs);
    else if (labs(block->time_stride) < labs(block->channel_stride))
        pack_lane_by_lane(block, panels, block->time_stride);
    else
        pack_across_channels(block, panels);

    if (block->n_samples % 2)
        pack_odd_sample(block, panels);
}
