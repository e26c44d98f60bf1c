// A warp's cell of 16 x 16 baselines, as four squares of 8 x 8 in the tensor cores' arrangement.

#include "wide/samples.cuh"

constexpr int THREADS = 128;

struct WarpCell : Cell {
    i64 share;
    const char* inputs[4];  // what the thread reads of the rows' two eights, and then of the columns'

    __device__ static u32 piece_blocks(const Wide& wide) { return gridDim.x / (u32)wide.shares; }

    __device__ WarpCell(const Wide& wide)
        : Cell((i64)(blockIdx.x % piece_blocks(wide)) * (THREADS / 32) + threadIdx.x / 32, 16, wide),
          share(blockIdx.x / piece_blocks(wide)) {
#pragma unroll
        for (int n = 0; n < 4; n++)
            inputs[n] = wide.start_of(channel, (n < 2 ? first_i : first_j) + n % 2 * 8 + threadIdx.x % 32 / 4);
    }

    // In each square a thread has the sums of one row, and of two columns from this one.
    __device__ int row(int square) const { return first_i + square / 2 * 8 + threadIdx.x % 32 / 4; }
    __device__ int column(int square) const { return first_j + square % 2 * 8 + threadIdx.x % 4 * 2; }
};
