// weights[channel, pol, antenna, beam] = factors[channel, input] * exp(2πi frequencies[channel] * delays[input, beam])
// as pairs of halves. They are divided by scales[channel, pol], which makes the largest 1. A block takes one scale.

struct Weights {
    i64 pols, antennas, beams, padded_antennas, padded_beams;
};

__device__ inline u32 half_bits(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

extern "C" __global__ void
weigh(const double* frequencies, const double* delays, const float2* factors, u32* weights, float* scales, Weights w) {
    int pols = (int)w.pols, channel = blockIdx.x / pols, pol = blockIdx.x % pols;
    factors += channel * w.antennas * pols + pol;
    weights += blockIdx.x * w.padded_antennas * w.padded_beams;

    float scale = 0;
    for (int antenna = threadIdx.x % 32; antenna < w.antennas; antenna += 32)
        scale = fmaxf(scale, hypotf(factors[antenna * pols].x, factors[antenna * pols].y));
    for (int lanes = 16; lanes; lanes /= 2) scale = fmaxf(scale, __shfl_xor_sync(~0u, scale, lanes));
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    if (scale == 0) scale = 1;

    for (int antenna = threadIdx.x / 32; antenna < w.antennas; antenna += blockDim.x / 32) {
        float real = factors[antenna * pols].x / scale, imaginary = factors[antenna * pols].y / scale;
        for (int beam = threadIdx.x % 32; beam < w.beams; beam += 32) {
            double turns = frequencies[channel] * delays[(antenna * pols + pol) * w.beams + beam];
            float sine, cosine;
            sincospif(2 * (float)(turns - rint(turns)), &sine, &cosine);
            weights[antenna * w.padded_beams + beam] =
                half_bits(real * cosine - imaginary * sine) | half_bits(real * sine + imaginary * cosine) << 16;
        }
    }
}
