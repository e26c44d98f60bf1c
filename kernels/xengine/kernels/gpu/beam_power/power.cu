// Adds |beams[channel, time, column]|^2 to sums[period, column, channel].
// Time 0 lies `offset` samples into period 0.

struct Power {
    i64 channels, samples, columns, offset, period, periods, slices;
};

// A period is cut into slices, which fill the GPU and are short enough to sum in single precision.
constexpr int SLICE_SAMPLES = 128;

extern "C" __global__ void add_power(const float2* __restrict__ beams, double* sums, Power p) {
    i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    i64 column = index % p.columns, channel = index / p.columns % p.channels;
    i64 slice = index / (p.columns * p.channels), period = slice / p.slices;
    if (period >= p.periods) return;
    i64 start = max(period * p.period - p.offset, 0ll) + slice % p.slices * SLICE_SAMPLES;
    i64 stop = min(min((period + 1) * p.period - p.offset, p.samples), start + SLICE_SAMPLES);
    if (start >= stop) return;
    beams += (channel * p.samples + start) * p.columns + column;
    float sum = 0;
#pragma unroll 8
    for (int t = 0; t < (int)(stop - start); t++) {
        float2 value = beams[t * p.columns];
        sum += value.x * value.x + value.y * value.y;
    }
    atomicAdd(sums + (period * p.columns + column) * p.channels + channel, (double)sum);
}
