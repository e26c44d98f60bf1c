/* The plain C path: int16 dot products along time, a form that compilers vectorise on any target. */
#include <stdlib.h>

#include "correlate.h"

enum { ROWS_AT_ONCE = 4 };

/* Writes int16 [lane, sample, re/im]. */
static void prepare_rows(const int8_t *restrict panel, ptrdiff_t n_pairs, void *prepared)
{
    int16_t *restrict rows = prepared;
    for (int lane = 0; lane < PANEL_LANES; lane++)
        for (ptrdiff_t pair = 0; pair < n_pairs; pair++)
            for (int k = 0; k < 4; k++)
                *rows++ = panel[pair * PAIR_BYTES + 4 * lane + k];
}

/* Writes the lanes as prepare_rows does, (c, d), and then all of them again as (-d, c). */
static void prepare_columns(const int8_t *panel, ptrdiff_t n_pairs, void *prepared)
{
    prepare_rows(panel, n_pairs, prepared);
    const int16_t *restrict plain = prepared;
    int16_t *restrict turned = (int16_t *)prepared + n_pairs * PAIR_BYTES;
    for (ptrdiff_t k = 0; k < n_pairs * PAIR_BYTES; k += 2) {
        turned[k] = (int16_t)-plain[k + 1];
        turned[k + 1] = plain[k];
    }
}

static void multiply_rows(const Product *product, ptrdiff_t panel, int top)
{
    const ptrdiff_t length = 4 * product->n_pairs;
    const int16_t *rows = (const int16_t *)product->prepared_rows + top * length;
    const int16_t *columns =
        (const int16_t *)(product->prepared_columns + panel * product->column_stride);
    int32_t values[ROWS_AT_ONCE][2 * PANEL_LANES];
    for (int column = 0; column < PANEL_LANES; column++) {
        const int16_t *plain = columns + column * length, *turned = plain + PANEL_LANES * length;
        int32_t real[ROWS_AT_ONCE] = {0}, imag[ROWS_AT_ONCE] = {0};
        for (ptrdiff_t k = 0; k < length; k++)
            for (int row = 0; row < ROWS_AT_ONCE; row++) {
                real[row] += rows[row * length + k] * plain[k];
                imag[row] += rows[row * length + k] * turned[k];
            }
        for (int row = 0; row < ROWS_AT_ONCE; row++) {
            values[row][2 * column] = real[row];
            values[row][2 * column + 1] = imag[row];
        }
    }
    for (int row = 0; row < ROWS_AT_ONCE; row++)
        add_to_row(&product->rows[top + row], product->first_column + panel * PANEL_LANES,
                   PANEL_LANES, values[row]);
}

static void multiply(const Product *product)
{
    for (ptrdiff_t panel = 0; panel < product->n_column_panels; panel++)
        for (int top = 0; top < PANEL_LANES; top += ROWS_AT_ONCE)
            multiply_rows(product, panel, top);
}

static void add_statistics(const int8_t *panel, ptrdiff_t n_pairs, int clip_level, int64_t *clipped,
                           double *fourth)
{
    int32_t counts[2 * PANEL_LANES] = {0};
    uint64_t sums[2 * PANEL_LANES] = {0};
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++, panel += PAIR_BYTES)
        for (int k = 0; k < 2 * PANEL_LANES; k++) {
            const int real = panel[2 * k], imag = panel[2 * k + 1];
            const uint32_t power = (uint32_t)(real * real + imag * imag);
            counts[k] += (abs(real) >= clip_level) | (abs(imag) >= clip_level);
            sums[k] += power * power;
        }
    for (int lane = 0; lane < PANEL_LANES; lane++) {
        clipped[lane] += counts[2 * lane] + counts[2 * lane + 1];
        fourth[lane] += (double)(sums[2 * lane] + sums[2 * lane + 1]);
    }
}

const Path portable_path = {prepare_rows, prepare_columns, multiply, add_statistics};
