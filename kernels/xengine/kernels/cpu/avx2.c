/* The AVX2 path. It multiplies int16, since the sum of two byte products can saturate. */
#include "correlate.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))

enum { ROWS_AT_ONCE = 4 };

/* Widen a pair of samples of a panel to int16 [sample, lane, re/im]. */
TARGET INLINE void load_widened(const int8_t *panel, ptrdiff_t pair, __m256i samples[2])
{
    const __m256i bytes = _mm256_load_si256((const __m256i *)(panel + pair * PAIR_BYTES));
    const __m256i by_sample = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i sorted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(bytes, by_sample), 0xd8);
    samples[0] = _mm256_cvtepi8_epi16(_mm256_castsi256_si128(sorted));
    samples[1] = _mm256_cvtepi8_epi16(_mm256_extracti128_si256(sorted, 1));
}

/* Writes int16 [sample, lane, re/im]. */
TARGET static void prepare_rows(const int8_t *panel, ptrdiff_t n_pairs, void *prepared)
{
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++)
        load_widened(panel, pair, (__m256i *)prepared + 2 * pair);
}

/* Writes int16 [sample, lane, 4]: (c, d) for the real part and (-d, c) for the imaginary part. */
TARGET static void prepare_columns(const int8_t *panel, ptrdiff_t n_pairs, void *prepared)
{
    const __m256i swap = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
    const __m256i minus_plus = _mm256_set1_epi32(0x0001ffff);
    __m256i *columns = prepared;
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++) {
        __m256i samples[2];
        load_widened(panel, pair, samples);
        for (int k = 0; k < 2; k++) {
            const __m256i plain = _mm256_permute4x64_epi64(samples[k], 0xd8);
            const __m256i turned = _mm256_sign_epi16(_mm256_shuffle_epi8(plain, swap), minus_plus);
            *columns++ = _mm256_unpacklo_epi32(plain, turned);
            *columns++ = _mm256_unpackhi_epi32(plain, turned);
        }
    }
}

TARGET INLINE __m256i add_dot(__m256i sums, __m256i a, __m256i b)
{
    return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

TARGET INLINE void multiply_rows(const Product *product, ptrdiff_t panel, int top)
{
    const int32_t *rows = (const int32_t *)product->prepared_rows + top;
    const __m256i *columns =
        (const __m256i *)(product->prepared_columns + panel * product->column_stride);
    __m256i sums[ROWS_AT_ONCE][2] = {0};
#pragma GCC unroll 2
    for (ptrdiff_t sample = 0; sample < 2 * product->n_pairs; sample++)
#pragma GCC unroll 4
        for (int row = 0; row < ROWS_AT_ONCE; row++) {
            const __m256i value = _mm256_set1_epi32(rows[sample * PANEL_LANES + row]);
            sums[row][0] = add_dot(sums[row][0], value, columns[2 * sample]);
            sums[row][1] = add_dot(sums[row][1], value, columns[2 * sample + 1]);
        }
#pragma GCC unroll 4
    for (int row = 0; row < ROWS_AT_ONCE; row++) {
        int32_t values[2 * PANEL_LANES];
        _mm256_storeu_si256((__m256i *)values, sums[row][0]);
        _mm256_storeu_si256((__m256i *)values + 1, sums[row][1]);
        add_to_row(&product->rows[top + row], product->first_column + panel * PANEL_LANES,
                   PANEL_LANES, values);
    }
}

TARGET static void multiply(const Product *product)
{
    for (ptrdiff_t panel = 0; panel < product->n_column_panels; panel++)
        for (int top = 0; top < PANEL_LANES; top += ROWS_AT_ONCE)
            multiply_rows(product, panel, top);
}

TARGET void add_statistics_avx2(const int8_t *panel, ptrdiff_t n_pairs, int clip_level,
                                int64_t *clipped, double *fourth)
{
    const __m256i zero = _mm256_setzero_si256(), one = _mm256_set1_epi16(1);
    const __m256i highest_unclipped = _mm256_set1_epi8((char)(clip_level - 1));
    __m256i counts = zero, even_sums = zero, odd_sums = zero;
    for (ptrdiff_t pair = 0; pair < n_pairs; pair++) {
        const __m256i sizes = _mm256_abs_epi8(((const __m256i *)panel)[pair]); /* unsigned */
        const __m256i excess = _mm256_subs_epu8(sizes, highest_unclipped);
        counts = _mm256_add_epi16(counts, _mm256_min_epu16(excess, one));
        /* The power can be 32768, which int16 holds only when negated. */
        const __m256i minus_power = _mm256_maddubs_epi16(sizes, _mm256_sub_epi8(zero, sizes));
        const __m256i squares = _mm256_madd_epi16(minus_power, minus_power); /* unsigned */
        even_sums = _mm256_add_epi64(even_sums, _mm256_blend_epi32(squares, zero, 0xaa));
        odd_sums = _mm256_add_epi64(odd_sums, _mm256_srli_epi64(squares, 32));
    }
    uint16_t lane_counts[PANEL_LANES][2];
    int64_t lane_sums[2][PANEL_LANES / 2];
    _mm256_storeu_si256((__m256i *)lane_counts, counts);
    _mm256_storeu_si256((__m256i *)lane_sums[0], even_sums);
    _mm256_storeu_si256((__m256i *)lane_sums[1], odd_sums);
    for (int lane = 0; lane < PANEL_LANES; lane++) {
        clipped[lane] += lane_counts[lane][0] + lane_counts[lane][1];
        fourth[lane] += (double)lane_sums[lane % 2][lane / 2];
    }
}

const Path avx2_path = {prepare_rows, prepare_columns, multiply, add_statistics_avx2};
#endif
