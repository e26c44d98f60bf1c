/* The AVX-512 VNNI path.
 *
 * vpdpbusd multiplies unsigned bytes by signed ones. A row sample (a, b) stays signed, and a column
 * sample (c, d) becomes (128 + c, 128 + d) for the real part and (127 - d, 128 + c) for the
 * imaginary part. Both fit a byte even at -128. The offsets add 128a + 128b and 127a + 128b, which
 * depend on the row alone, so its sums start at minus that.
 */
#include "correlate.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512vnni")))

/* Also the mask whose exclusive or turns (c, d) and (d, c) into the unsigned forms. */
#define OFFSETS _mm512_set1_epi64((int64_t)0x807f807f80808080)

/* Load a pair of samples of a panel with each lane twice, for the real and the imaginary part. */
TARGET INLINE __m512i load_doubled(const int8_t *panel, ptrdiff_t pair)
{
    const __m512i doubled = _mm512_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7);
    const __m256i lanes = _mm256_load_si256((const __m256i *)(panel + pair * PAIR_BYTES));
    return _mm512_permutexvar_epi32(doubled, _mm512_castsi256_si512(lanes));
}

/* Writes the starting sums, int32 [lane, re/im]. */
TARGET static void prepare_rows(const int8_t *panel, ptrdiff_t n_pairs, void *prepared)
{
    __m512i excess[PAIR_MULTIPLE] = {0}, start = _mm512_setzero_si512();
    for (ptrdiff_t pair = 0; pair < n_pairs; pair += PAIR_MULTIPLE)
#pragma GCC unroll 4
        for (int k = 0; k < PAIR_MULTIPLE; k++)
            excess[k] = _mm512_dpbusd_epi32(excess[k], OFFSETS, load_doubled(panel, pair + k));
    for (int k = 0; k < PAIR_MULTIPLE; k++)
        start = _mm512_sub_epi32(start, excess[k]);
    _mm512_store_si512(prepared, start);
}

/* Writes uint8 [pair, lane, re/im of the product, 4]. */
TARGET static void prepare_columns(const int8_t *panel, ptrdiff_t n_pairs, void *prepared)
{
    const __m512i swap_every_other = _mm512_broadcast_i32x4(
        _mm_setr_epi8(0, 1, 2, 3, 5, 4, 7, 6, 8, 9, 10, 11, 13, 12, 15, 14));
    __m512i *columns = prepared;
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++)
        columns[pair] = _mm512_xor_si512(
            _mm512_shuffle_epi8(load_doubled(panel, pair), swap_every_other), OFFSETS);
}

/* `width` is a constant in each copy, so that all the sums stay in registers. */
TARGET INLINE void multiply_panels(const Product *product, const int width)
{
    __m512i sums[PANEL_LANES][STRIP_PANELS];
    const int8_t *starts = product->prepared_rows;
#pragma GCC unroll 8
    for (int row = 0; row < PANEL_LANES; row++)
#pragma GCC unroll 3
        for (int panel = 0; panel < width; panel++)
            sums[row][panel] = _mm512_broadcastq_epi64(_mm_loadu_si64(starts + 8 * row));

    for (ptrdiff_t pair = 0; pair < product->n_pairs; pair++) {
        const int32_t *rows = (const int32_t *)(product->packed_rows + pair * PAIR_BYTES);
        __m512i columns[STRIP_PANELS];
#pragma GCC unroll 3
        for (int panel = 0; panel < width; panel++)
            columns[panel] = _mm512_load_si512(product->prepared_columns +
                                               panel * product->column_stride + 64 * pair);
#pragma GCC unroll 8
        for (int row = 0; row < PANEL_LANES; row++) {
            const __m512i samples = _mm512_set1_epi32(rows[row]);
#pragma GCC unroll 3
            for (int panel = 0; panel < width; panel++)
                sums[row][panel] = _mm512_dpbusd_epi32(sums[row][panel], columns[panel], samples);
        }
    }

    _Alignas(64) int32_t values[PANEL_LANES][STRIP_PANELS * 2 * PANEL_LANES];
#pragma GCC unroll 8
    for (int row = 0; row < PANEL_LANES; row++)
#pragma GCC unroll 3
        for (int panel = 0; panel < width; panel++)
            _mm512_store_si512(&values[row][panel * 2 * PANEL_LANES], sums[row][panel]);
    for (int row = 0; row < PANEL_LANES; row++)
        add_to_row(&product->rows[row], product->first_column, width * PANEL_LANES, values[row]);
}

TARGET static void multiply(const Product *product)
{
    if (product->n_column_panels == 3)
        multiply_panels(product, 3);
    else if (product->n_column_panels == 2)
        multiply_panels(product, 2);
    else
        multiply_panels(product, 1);
}

const Path avx512vnni_path = {prepare_rows, prepare_columns, multiply, add_statistics_avx2};
#endif
