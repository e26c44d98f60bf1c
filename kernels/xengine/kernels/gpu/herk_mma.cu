// The herk for Turing, Ampere, Ada and Blackwell, on mma.sync. A block takes a task of up to 2 x 2
// strips, and each of its four warps a quarter of every pair of strips, so that they stay evenly loaded
// on the diagonal. TURING selects that card's smaller multiply and its plain copies.

constexpr int THREADS = 128;
#ifdef TURING
constexpr int STAGES = 2;
#else
constexpr int STAGES = 3;
#endif

template <int STRIPS>
__device__ inline void copy(char* to, const char* from, int bytes) {
#pragma unroll
    for (int turn = 0; turn < STRIPS * STRIP_BYTES; turn += 16 * THREADS) {
        int at = turn + 16 * threadIdx.x;
        if (turn >= bytes) break;
#ifdef TURING
        *(uint4*)(to + at) = __ldg((const uint4*)(from + at));
#else
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     ::"r"((u32)__cvta_generic_to_shared(to + at)), "l"(from + at) : "memory");
#endif
    }
}

// 16 rows of 32 samples: the two groups of 8 rows for the first 16 samples, then for the rest.
__device__ inline void load(u32* fragment, u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
                 : "r"(address) : "memory");
}

__device__ inline void multiply(int* sums, const u32* a, u32 b0, u32 b1) {
#ifdef TURING
#pragma unroll
    for (int part = 0; part < 4; part++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1]) : "r"(a[part]), "r"(part < 2 ? b0 : b1));
#else
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

template <int ROWS, bool TRIANGLE>
__device__ inline void run(const Work& work, char* buffer, void* values, const Problem& problem) {
    constexpr int COLUMNS = TRIANGLE ? ROWS : 2;
    constexpr int COLUMNS_AT = TRIANGLE ? 0 : ROWS * STRIP_BYTES;
    constexpr int STAGE_BYTES = COLUMNS_AT + COLUMNS * STRIP_BYTES;
    const Task& task = work.task;
    int row_bytes = bytes_of_strips(task.first_row, ROWS, problem);
    auto fetch = [&](int block) {
        if (block < work.blocks) {
            char* to = buffer + block % STAGES * STAGE_BYTES;
            const char* from = work.tiles + block * problem.rows * BLOCK_SAMPLES;
            copy<ROWS>(to, from + task.first_row * STRIP_BYTES, row_bytes);
            if (!TRIANGLE) copy<2>(to + COLUMNS_AT, from + task.first_column * STRIP_BYTES, 2 * STRIP_BYTES);
        }
#ifndef TURING
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    };

    int lane = threadIdx.x % 32, row_half = threadIdx.x / 64, column_half = threadIdx.x / 32 % 2;
    int sums[2 * ROWS][COLUMNS][16] = {};
    for (int block = 0; block < STAGES - 1; block++) fetch(block);
    for (int block = 0; block < work.blocks; block++) {
#ifndef TURING
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
#endif
        __syncthreads();
        u32 stage = (u32)__cvta_generic_to_shared(buffer) + block % STAGES * STAGE_BYTES;
#pragma unroll
        for (int step = 0; step < BLOCK_SAMPLES / 32; step++) {
            u32 at = stage + lane % 16 * BLOCK_SAMPLES + ((2 * step + lane / 16) ^ lane % 8) * 16;
            u32 a[2 * ROWS][4], b[2 * COLUMNS][4];
#pragma unroll
            for (int m = 0; m < 2 * ROWS; m++)
                load(a[m], at + (m / 2 * STRIP_ROWS + row_half * 32 + m % 2 * 16) * BLOCK_SAMPLES);
#pragma unroll
            for (int n = 0; n < 2 * COLUMNS; n++)
                load(b[n], at + COLUMNS_AT + (n / 2 * STRIP_ROWS + column_half * 32 + n % 2 * 16) * BLOCK_SAMPLES);
            if (step == 0) fetch(block + STAGES - 1);
#pragma unroll
            for (int m = 0; m < 2 * ROWS; m++)
#pragma unroll
                for (int n = 0; n < 2 * COLUMNS; n++) {
                    if (TRIANGLE && n / 2 > m / 2) continue;
                    int* cell = sums[m][n / 2] + n % 2 * 8;
                    multiply(cell, a[m], b[n][0], b[n][2]);
                    multiply(cell + 4, a[m], b[n][1], b[n][3]);
                }
        }
    }

    Output output(values, problem, work.channel);
#pragma unroll
    for (int m = 0; m < 2 * ROWS; m++)
#pragma unroll
        for (int column = 0; column < COLUMNS; column++)
            if (!TRIANGLE || column <= m / 2)
                output.put_cells<2>((task.first_row + m / 2) * STRIP_INPUTS + row_half * 16 + m % 2 * 8,
                                    (task.first_column + column) * STRIP_INPUTS + column_half * 16,
                                    sums[m][column]);
}

extern "C" __global__ void __launch_bounds__(THREADS)
herk(const char* tiles, const Task* tasks, void* values, Problem problem) {
    extern __shared__ __align__(128) char buffer[];
    Work work(blockIdx.x, tiles, tasks, problem);
    if (work.task.columns && work.task.rows == 2) run<2, false>(work, buffer, values, problem);
    else if (work.task.columns) run<1, false>(work, buffer, values, problem);
    else if (work.task.rows == 2) run<2, true>(work, buffer, values, problem);
    else run<1, true>(work, buffer, values, problem);
}
