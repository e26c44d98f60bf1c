// The gemm of half-precision weights with the herk's tiles, on the tensor cores of Turing and later.
// It stores voltages[time, beam, pol, channel]. With POWER it adds their power to sums[period, beam, pol, channel]
// instead, so that they never leave the registers; time 0 lies `offset` samples into period 0.
//
// A warp takes 16 beams for one time block, four antennas a step. In a multiply, the rows are the real and then the
// imaginary parts of 8 beams, and the depth runs over the parts of the antennas. The columns are the same sample of
// each 16-byte piece, so a thread loads its fragments straight from the tiles, and ends with 32 consecutive samples.

struct Beams {
    i64 channels, pols, antennas, beams, padded_antennas, padded_beams, rows, blocks, samples, offset, period;
};

constexpr int THREADS = 128;
constexpr int WARP_BEAMS = 16;
constexpr int STEP_ANTENNAS = 4;
constexpr int PIECE_SAMPLES = 16;

struct Step {
    uint4 real, imaginary;
    uint2 weights;
};

// Four samples as (re, im) in halves. Under the exponent of 1024, a byte is its own mantissa.
__device__ inline void widen(u32* samples, u32 real, u32 imaginary) {
#pragma unroll
    for (int n = 0; n < 4; n++) {
        u32 two_samples = __byte_perm(real, imaginary, n < 2 ? 0x5140 : 0x7362) ^ 0x80808080;
        u32 biased = __byte_perm(two_samples, 0x64646464, n % 2 ? 0x4342 : 0x4140);
        asm("sub.f16x2 %0, %1, %2;" : "=r"(samples[n]) : "r"(biased), "r"(0x64806480));  // 1024 + 128
    }
}

// sums holds the real parts of two columns, and then their imaginary parts.
__device__ inline void multiply(float* sums, u32 weight, u32 sample) {
    u32 conjugated = weight ^ 0x80000000, swapped = __byte_perm(weight, 0, 0x1032);
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(conjugated), "r"(swapped), "r"(sample));
}

extern "C" __global__ void __launch_bounds__(THREADS)
form(const uint4* __restrict__ tiles, const uint2* __restrict__ weights, const float* scales, void* out, Beams b) {
    u32 groups = (u32)b.padded_beams / WARP_BEAMS, pols = (u32)b.pols, feeds = (u32)b.channels * pols;
    u32 warp = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    u32 feed = warp / groups % feeds, channel = feed / pols, pol = feed % pols, block = warp / groups / feeds;
    if (block >= b.blocks) return;
    int piece = threadIdx.x % 32 / 4, member = threadIdx.x % 4, first_beam = warp % groups * WARP_BEAMS + 2 * piece;
    tiles += (channel * b.blocks + block) * b.rows * (BLOCK_SAMPLES / PIECE_SAMPLES);
    weights += (feed * b.padded_antennas * b.padded_beams + first_beam) / 2;

    auto load = [&](int antenna) {
        int row = real_row(min(antenna, (int)b.antennas - 1) * pols + pol);  // those past the last weigh nothing
        const uint4* real = tiles + row * 8 + (piece ^ row % 8);
        return Step{real[0], real[8 * 8], weights[antenna * b.padded_beams / 2]};
    };

    float sums[2][PIECE_SAMPLES][4] = {};
    Step next = load(member);
#pragma unroll 1
    for (int antenna = STEP_ANTENNAS; antenna <= (int)b.padded_antennas; antenna += STEP_ANTENNAS) {
        Step step = next;
        if (antenna < (int)b.padded_antennas) next = load(antenna + member);
        u32 samples[PIECE_SAMPLES];
        widen(samples, step.real.x, step.imaginary.x);
        widen(samples + 4, step.real.y, step.imaginary.y);
        widen(samples + 8, step.real.z, step.imaginary.z);
        widen(samples + 12, step.real.w, step.imaginary.w);
#pragma unroll
        for (int n = 0; n < PIECE_SAMPLES; n++) {
            multiply(sums[0][n], step.weights.x, samples[n]);
            multiply(sums[1][n], step.weights.y, samples[n]);
        }
    }

    i64 first = (i64)block * BLOCK_SAMPLES + member * 2 * PIECE_SAMPLES, row_values = b.beams * feeds;
    int count = (int)min(b.samples - first, 2ll * PIECE_SAMPLES);
    float scale = scales[feed];
#pragma unroll
    for (int beam = 0; beam < 2; beam++) {
        if (first_beam + beam >= b.beams) return;
        i64 in_row = ((first_beam + beam) * b.pols + pol) * b.channels + channel;
#ifdef POWER
        double* to = (double*)out + (b.offset + first) / b.period * row_values + in_row;
        i64 row_end = b.period - (b.offset + first) % b.period;
        float power = 0;
#else
        float2* to = (float2*)out + first * row_values + in_row;
#endif
#pragma unroll
        for (int n = 0; n < 2 * PIECE_SAMPLES; n++) {
            if (n >= count) continue;
            const float* parts = sums[beam][n % PIECE_SAMPLES] + n / PIECE_SAMPLES;
#ifdef POWER
            power += parts[0] * parts[0] + parts[2] * parts[2];
            if (n + 1 == row_end || n + 1 == count) {
                atomicAdd(to, (double)power * scale * scale);
                power = 0, to += row_values, row_end += b.period;
            }
#else
            to[n * row_values] = make_float2(parts[0] * scale, parts[2] * scale);
#endif
        }
    }
}
