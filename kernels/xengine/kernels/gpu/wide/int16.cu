// Exact products of complex int16 on the int8 tensor cores of Ampere and later cards.
// A part is 256 * high + low, with a signed high byte and an unsigned low one, so a product takes four.
// int32 holds a warp's sums for up to 32,768 samples.

#include "wide/warp_cell.cuh"

constexpr int STEP_SAMPLES = 32;

// Eight inputs by 32 samples. A thread has 8 samples of input lane / 4, as [high?][2 * later half? + imaginary?].
struct Planes {
    u32 bytes[2][4];

    __device__ void load(const char* input, i64 first_sample, const Wide& wide) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            u32 words[4];
#pragma unroll
            for (int n = 0; n < 4; n++) {
                i64 sample = first_sample + 16 * half + 4 * n + threadIdx.x % 4;
                words[n] = sample < wide.samples ? __ldg((const u32*)(input + sample * wide.time_stride)) : 0;
            }
#pragma unroll
            for (int part = 0; part < 2; part++) {
                u32 early = __byte_perm(words[0], words[1], part ? 0x7362 : 0x5140);
                u32 late = __byte_perm(words[2], words[3], part ? 0x7362 : 0x5140);
                bytes[0][2 * half + part] = __byte_perm(early, late, 0x5410);
                bytes[1][2 * half + part] = __byte_perm(early, late, 0x7632);
            }
        }
    }
};

// Both parts of the rows, times one part of the columns.
#define MULTIPLY(types, sums, rows, columns, part)                                                          \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." types ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
        "{%0, %1, %2, %3};"                                                                                 \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                        \
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(columns[part]), "r"(columns[2 + part]))

// 8 x 8 baselines, as [the columns' part][power of 256][2 * the rows' part + column].
struct Products {
    int sums[2][3][4];

    __device__ void add(const Planes& rows, const Planes& columns) {
#pragma unroll
        for (int part = 0; part < 2; part++) {
            MULTIPLY("u8.u8", sums[part][0], rows.bytes[0], columns.bytes[0], part);
            MULTIPLY("u8.s8", sums[part][1], rows.bytes[0], columns.bytes[1], part);
            MULTIPLY("s8.s8", sums[part][2], rows.bytes[1], columns.bytes[1], part);
            MULTIPLY("s8.u8", sums[part][1], rows.bytes[1], columns.bytes[0], part);
        }
    }

    __device__ i64 whole(int row_part, int column_part, int column) const {
        int at = 2 * row_part + column;
        return sums[column_part][0][at] + 256ll * sums[column_part][1][at] + 65536ll * sums[column_part][2][at];
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) products(Wide wide, u64* sums) {
    const WarpCell cell(wide);
    if (cell.channel >= wide.channels) return;

    Products products[2][2] = {};
    for (i64 sample = cell.share * STEP_SAMPLES; sample < wide.samples;
         sample += wide.shares * STEP_SAMPLES) {
        Planes planes[4];
#pragma unroll
        for (int n = 0; n < 4; n++) planes[n].load(cell.inputs[n], sample, wide);
#pragma unroll
        for (int n = 0; n < 4; n++) products[n / 2][n % 2].add(planes[n / 2], planes[2 + n % 2]);
    }

#pragma unroll
    for (int n = 0; n < 4; n++)
#pragma unroll
        for (int column = 0; column < 2; column++) {
            int i = cell.row(n), j = cell.column(n) + column;
            if (i >= wide.inputs || j > i) continue;
            const Products& square = products[n / 2][n % 2];
            u64* sum = sums + 2 * wide.baseline(cell.channel, i, j);
            atomicAdd(sum, (u64)(square.whole(0, 0, column) + square.whole(1, 1, column)));
            atomicAdd(sum + 1, (u64)(square.whole(1, 0, column) - square.whole(0, 1, column)));
        }
}
