// Spectra [spectrum, coarse channel, input, FFT bin] to int8 [spectrum, fine channel, input, re/im].
//
// A warp reads 32 adjacent channels, and each of its threads stores GROUP adjacent inputs at once.

struct Spectra {
    i64 count, channels, inputs, bins, split, conjugate;  // `split` fine channels to a coarse one

    __device__ i64 stride() const { return channels / split * inputs * bins; }

    __device__ i64 offset(u32 channel, u32 input, const int* bin_of) const {
        return (channel / (u32)split * inputs + input) * bins + bin_of[channel % (u32)split];
    }
};

constexpr int THREAD_SPECTRA = 16;

// Where a step is still zero, the first LEVEL_SPECTRA values that are finite and not zero choose it.
extern "C" __global__ void choose_steps(const float2* __restrict__ spectra, const int* bin_of, float* steps, Spectra s) {
    u32 index = blockIdx.x * blockDim.x + threadIdx.x;
    u32 channel = index % (u32)s.channels, input = index / (u32)s.channels;
    if (input >= s.inputs || steps[channel * s.inputs + input] != 0) return;
    spectra += s.offset(channel, input, bin_of);
    i64 stride = s.stride();
    double total = 0;
    int seen = 0;
    for (i64 first = 0; first < s.count && seen < LEVEL_SPECTRA; first += 8) {
        float2 values[8];
#pragma unroll
        for (int n = 0; n < 8; n++) values[n] = first + n < s.count ? spectra[(first + n) * stride] : make_float2(0, 0);
#pragma unroll
        for (int n = 0; n < 8; n++) {
            float power = values[n].x * values[n].x + values[n].y * values[n].y;
            if (power > 0 && isfinite(power) && seen < LEVEL_SPECTRA) total += power, seen++;
        }
    }
    if (!seen) return;
    int exponent;
    frexp(total / seen * (1 + 8.0 / (seen * seen)) / 1.5, &exponent);
    steps[channel * s.inputs + input] = ldexpf(1, (exponent >> 1) - 4);
}

struct alignas(2 * GROUP) Group {
    unsigned short sample[GROUP];
};

__device__ inline int byte_of(float part) { return __float2int_rn(fminf(fmaxf(part, -FULL_SCALE), FULL_SCALE)) & 255; }

extern "C" __global__ void __launch_bounds__(256)
requantise(const float2* __restrict__ spectra, const int* bin_of, const float2* phases, const float* steps,
           Group* __restrict__ voltages, Spectra s) {
    u32 index = blockIdx.x * blockDim.x + threadIdx.x, groups = (u32)s.inputs / GROUP;
    u32 group = index / 32 % groups, channel = index / 32 / groups * 32 + index % 32;
    if (channel >= s.channels) return;
    float2 factors[GROUP];
#pragma unroll
    for (int n = 0; n < GROUP; n++) {
        i64 at = channel * s.inputs + group * GROUP + n;
        float scale = steps[at] == 0 ? 1 : 1 / steps[at];
        factors[n] = make_float2(phases[at].x * scale, phases[at].y * scale);
    }
    i64 first = (i64)blockIdx.y * THREAD_SPECTRA, stride = s.stride();
    spectra += first * stride + s.offset(channel, group * GROUP, bin_of);
    voltages += (first * s.channels + channel) * groups + group;
    float sign = s.conjugate ? -1 : 1;
    int count = min(THREAD_SPECTRA, (int)(s.count - first));
    for (int t = 0; t < count; t++, spectra += stride, voltages += s.channels * groups) {
        Group packed;
#pragma unroll
        for (int n = 0; n < GROUP; n++) {
            float2 x = spectra[n * s.bins], w = factors[n];
            x.y *= sign;
            packed.sample[n] = byte_of(x.x * w.x - x.y * w.y) | byte_of(x.x * w.y + x.y * w.x) << 8;
        }
        *voltages = packed;
    }
}
