// Products of complex64 on the double-precision tensor cores of Ampere and later cards.
// A thread reads sample lane % 4 of input lane / 4 of each eight.

#include "wide/warp_cell.cuh"

constexpr int STEP_SAMPLES = 16;

// 8 x 8 baselines over four samples, of which a thread has two side by side.
__device__ inline void multiply(double* sums, double row, double column) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1]) : "d"(row), "d"(column));
}

extern "C" __global__ void __launch_bounds__(THREADS) products(Wide wide, double* sums) {
    const WarpCell cell(wide);
    if (cell.channel >= wide.channels) return;

    double real[4][2] = {}, imaginary[4][2] = {};
    for (i64 first = cell.share * STEP_SAMPLES; first < wide.samples;
         first += wide.shares * STEP_SAMPLES) {
        float2 x[STEP_SAMPLES / 4][4];
#pragma unroll
        for (int four = 0; four < STEP_SAMPLES / 4; four++)
#pragma unroll
            for (int n = 0; n < 4; n++) {
                i64 sample = first + 4 * four + threadIdx.x % 4;
                const float2* from = (const float2*)(cell.inputs[n] + sample * wide.time_stride);
                x[four][n] = sample < wide.samples ? __ldg(from) : make_float2(0, 0);
            }
#pragma unroll
        for (int four = 0; four < STEP_SAMPLES / 4; four++)
#pragma unroll
            for (int n = 0; n < 4; n++) {
                float2 row = x[four][n / 2], column = x[four][2 + n % 2];
                multiply(real[n], row.x, column.x), multiply(imaginary[n], row.y, column.x);
                multiply(real[n], row.y, column.y), multiply(imaginary[n], -(double)row.x, column.y);
            }
    }

#pragma unroll
    for (int n = 0; n < 4; n++)
#pragma unroll
        for (int column = 0; column < 2; column++) {
            int i = cell.row(n), j = cell.column(n) + column;
            if (i >= wide.inputs || j > i) continue;
            double* sum = sums + 2 * wide.baseline(cell.channel, i, j);
            atomicAdd(sum, real[n][column]);
            if (j < i) atomicAdd(sum + 1, imaginary[n][column]);
        }
}
