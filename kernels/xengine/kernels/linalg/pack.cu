// A strided [batch, row, k] matrix of CI8, CI4 or real INT8 into some of the rows of a set of tiles.
// Two real values make one sample. A thread takes 16 samples of ROWS rows; 8 rows must be adjacent in memory.

struct Pack {
    i64 batches, rows, depth;
    i64 batch_stride, row_stride, depth_stride, part_stride;  // in bytes
    i64 first_row, all_rows, blocks;                          // of the tiles
    i64 swap;                                                 // exchange real and imaginary parts
    i64 along;                                                // rows are contiguous, and start on 16 bytes
};

#ifdef CI8
constexpr int VALUE_BYTES = 2;
#else
constexpr int VALUE_BYTES = 1;
#endif
#ifdef INT8
constexpr int VALUES = 32;
#else
constexpr int VALUES = 16;
#endif
constexpr int WORDS = VALUES * ROWS * VALUE_BYTES / 4;

template <int N>
struct alignas(4 * N) Words {
    u32 word[N];
};

template <int N>
__device__ inline void read_words(u32* to, const char* from) {
    Words<N> words = *(const Words<N>*)from;
#pragma unroll
    for (int n = 0; n < N; n++) to[n] = words.word[n];
}

// Fills zeroed `raw` with the bytes [value][row][part] of the first `valid` values.
__device__ inline void read(u32* raw, const char* from, int valid, const Pack& job) {
#if ROWS == 8
#pragma unroll
    for (int value = 0; value < VALUES; value++, from += job.depth_stride)
        if (value < valid) read_words<WORDS / VALUES>(raw + value * (WORDS / VALUES), from);
#else
    if (job.along && valid >= VALUES) {
#pragma unroll
        for (int word = 0; word < WORDS; word += 4) read_words<4>(raw + word, from + 4 * word);
        return;
    }
#pragma unroll
    for (int at = 0; at < 4 * WORDS; at++)
        if (at / VALUE_BYTES < valid) {
            u32 byte = (unsigned char)from[at / VALUE_BYTES * job.depth_stride + at % VALUE_BYTES * job.part_stride];
            raw[at / 4] |= byte << at % 4 * 8;
        }
#endif
}

// One part of four samples of a row.
__device__ inline u32 four_parts(const u32* raw, int row, int first_sample, int part) {
    u32 pairs[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        int sample = first_sample + 2 * half;
#if defined(CI8)
        int at = (sample * ROWS + row) * 2 + part, next = at + 2 * ROWS;
#elif defined(INT8)
        int at = (2 * sample + part) * ROWS + row, next = at + 2 * ROWS;
#else
        int at = sample * ROWS + row, next = at + ROWS;
#endif
        pairs[half] = __byte_perm(raw[at / 4], raw[next / 4], at % 4 | (4 + next % 4) << 4);
    }
    u32 bytes = __byte_perm(pairs[0], pairs[1], 0x5410);
#ifdef CI4
    bytes = bytes >> (part ? 0 : 4) & 0x0f0f0f0f;
    bytes |= (bytes & 0x08080808) * 30;  // extends each sign
#endif
    return bytes;
}

extern "C" __global__ void __launch_bounds__(128) pack(const char* matrix, uint4* tiles, Pack job) {
    u32 piece = threadIdx.x % 8, index = blockIdx.x * (blockDim.x / 8) + threadIdx.x / 8;
    u32 groups = (u32)job.rows / ROWS, first_row = index % groups * ROWS;
    u32 block = index / groups % (u32)job.blocks, batch = index / groups / (u32)job.blocks;
    if (batch >= job.batches) return;
    i64 first = ((i64)block * 8 + piece) * VALUES, valid = job.depth - first;
    u32 raw[WORDS] = {};
    read(raw, matrix + batch * job.batch_stride + first_row * job.row_stride + first * job.depth_stride,
         valid < VALUES ? (int)valid : VALUES, job);

    tiles += ((batch * job.blocks + block) * job.all_rows + job.first_row) * 8;
#pragma unroll
    for (int row = 0; row < ROWS; row++)
#pragma unroll
        for (int part = 0; part < 2; part++) {
            int to = real_row(first_row + row) + 8 * (part ^ (int)job.swap);
            tiles[to * 8 + (piece ^ to % 8)] =
                make_uint4(four_parts(raw, row, 0, part), four_parts(raw, row, 4, part),
                           four_parts(raw, row, 8, part), four_parts(raw, row, 12, part));
        }
}
