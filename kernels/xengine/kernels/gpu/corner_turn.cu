// Voltages in any order to tiles, counting clipped samples and summing |x|^4 on the way.
//
// A column is one channel of one input. A thread transposes 16 samples of COLUMNS columns in registers,
// and eight neighbouring threads cover a time block, so every store completes a 128-byte row.
// The loads are chosen when compiling: ACROSS for 8 columns adjacent in memory, ALONG for adjacent
// samples of 1 or 2 columns, and neither for any strides at all.

struct Turn {
    i64 first, samples, item_samples, item_stride, time_stride;  // strides in bytes
    i64 size[3], stride[3], channel_step[3], input_step[3];      // the column axes, fastest first
    i64 inputs, rows, blocks, thread_blocks, clip_level;
};

// Fills words[column][n] with samples 2n and 2n + 1, and with zero from sample `valid` on.
__device__ inline void load(u32 (&words)[COLUMNS][8], const char* column, i64 sample, int valid, const Turn& turn) {
    u32 item = (u32)sample / (u32)turn.item_samples, time = (u32)sample % (u32)turn.item_samples;
    const char* from = column + item * turn.item_stride + time * turn.time_stride;
#if defined(ACROSS)
    uint4 samples[16];
#pragma unroll
    for (int t = 0; t < 16; t++)
        samples[t] = t < valid ? __ldg((const uint4*)(from + t * turn.time_stride)) : make_uint4(0, 0, 0, 0);
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
#pragma unroll
        for (int n = 0; n < 8; n++)
            words[c][n] = __byte_perm(((u32*)&samples[2 * n])[c / 2], ((u32*)&samples[2 * n + 1])[c / 2],
                                      c % 2 ? 0x7632 : 0x5410);
#elif defined(ALONG)
    uint4 pieces[2 * COLUMNS];
#pragma unroll
    for (int n = 0; n < 2 * COLUMNS; n++)
        pieces[n] = n * 8 / COLUMNS < valid ? __ldg((const uint4*)from + n) : make_uint4(0, 0, 0, 0);
    const u32* raw = (const u32*)pieces;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++)
#pragma unroll
        for (int n = 0; n < 8; n++) {
            words[c][n] = COLUMNS == 1 ? raw[n] : __byte_perm(raw[2 * n], raw[2 * n + 1], c ? 0x7632 : 0x5410);
            if (2 * n + 1 >= valid) words[c][n] &= 2 * n < valid ? 0xffff : 0;
        }
#else
#pragma unroll
    for (int t = 0; t < 16; t++) {
        u32 value = t < valid ? *(const unsigned short*)from : 0;
        words[0][t / 2] = t % 2 ? words[0][t / 2] | value << 16 : value;
        from += turn.time_stride;
        if (++time == turn.item_samples) time = 0, from += turn.item_stride - turn.item_samples * turn.time_stride;
    }
#endif
}

// Sets the top bit of each byte whose magnitude, plus its byte of `headroom`, reaches 128.
__device__ inline u32 saturation(u32 bytes, u32 headroom) {
    u32 negative = bytes >> 7 & 0x01010101;
    return (bytes ^ negative * 255) + negative + headroom;
}

__device__ inline u64 sum_of_eight_threads(u64 value) {
    for (int distance = 1; distance < 8; distance *= 2)
#ifdef __HIP__
        value += __shfl_xor(value, distance);
#else
        value += __shfl_xor_sync(0xffu << (threadIdx.x & 24), value, distance);
#endif
    return value;
}

// A column's two statistics share a register pair: clips above this bit, and |x|^4 below it.
constexpr int CLIP_SHIFT = 47;

extern "C" __global__ void __launch_bounds__(128)
corner_turn(const char* voltages, uint4* tiles, u64* clipped, double* fourth, Turn turn) {
    u32 piece = threadIdx.x % 8;
    u32 groups = (u32)(turn.size[0] * turn.size[1] * turn.size[2] / COLUMNS);
    u32 index = blockIdx.x * (blockDim.x / 8) + threadIdx.x / 8;
    u32 first_column = index % groups * COLUMNS;
    int first_block = index / groups * (int)turn.thread_blocks;
    int stop_block = min(first_block + (int)turn.thread_blocks, (int)turn.blocks);
    if (first_block >= stop_block) return;

    u32 digit[3] = {first_column % (u32)turn.size[0], first_column / (u32)turn.size[0] % (u32)turn.size[1],
                    first_column / (u32)turn.size[0] / (u32)turn.size[1]};
    const char* column = voltages + digit[0] * turn.stride[0] + digit[1] * turn.stride[1] + digit[2] * turn.stride[2];
    u32 first_row[COLUMNS], statistic[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
        u32 channel = 0, input = 0;
#pragma unroll
        for (int axis = 0; axis < 3; axis++) {
            channel += digit[axis] * (u32)turn.channel_step[axis];
            input += digit[axis] * (u32)turn.input_step[axis];
        }
        first_row[c] = channel * (u32)(turn.blocks * turn.rows) + real_row(input);
        statistic[c] = channel * (u32)turn.inputs + input;
        if (++digit[0] == turn.size[0]) digit[0] = 0, digit[1]++;
        if (digit[1] == turn.size[1]) digit[1] = 0, digit[2]++;
    }

    u32 headroom = (128 - (u32)turn.clip_level) * 0x01010101;
    u64 totals[COLUMNS] = {};
    for (int block = first_block; block < stop_block; block++) {
        int sample = block * BLOCK_SAMPLES + piece * 16;
        u32 words[COLUMNS][8];
        load(words, column, turn.first + sample, (int)turn.samples - sample, turn);
#pragma unroll
        for (int c = 0; c < COLUMNS; c++) {
            u32 real[4], imaginary[4], clips = 0;
#pragma unroll
            for (int n = 0; n < 4; n++) {
                real[n] = __byte_perm(words[c][2 * n], words[c][2 * n + 1], 0x6420);
                imaginary[n] = __byte_perm(words[c][2 * n], words[c][2 * n + 1], 0x7531);
                clips = clips >> 1 | ((saturation(real[n], headroom) | saturation(imaginary[n], headroom)) & 0x80808080);
            }
            totals[c] += (u64)__popc(clips) << CLIP_SHIFT;
#pragma unroll
            for (int n = 0; n < 8; n++) {
                u32 word = words[c][n];
                u32 early = dot4(word & 0xffff, word, 0), late = dot4(word & 0xffff0000, word, 0);
                totals[c] += early * early + late * late;
            }
            u32 row = first_row[c] + block * (u32)turn.rows;
            uint4* to = tiles + (u64)row * 8 + (piece ^ row % 8);
            to[0] = make_uint4(real[0], real[1], real[2], real[3]);
            to[8 * 8] = make_uint4(imaginary[0], imaginary[1], imaginary[2], imaginary[3]);
        }
    }

    u64 total = 0;
    u32 at = 0;
#pragma unroll
    for (int c = 0; c < COLUMNS; c++) {
        u64 sum = sum_of_eight_threads(totals[c]);
        if (c == piece) total = sum, at = statistic[c];
    }
    if (total >> CLIP_SHIFT) atomicAdd(clipped + at, total >> CLIP_SHIFT);
    if (total) atomicAdd(fourth + at, (double)(total & (1ull << CLIP_SHIFT) - 1));
}
