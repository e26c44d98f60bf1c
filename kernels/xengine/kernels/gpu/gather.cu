// Samples of type SAMPLE out of a ring into plain [time, channel, input] order, and gaps zeroed there.
// With NIBBLES, the ring holds 4+4 bit samples, which become complex int8.

struct Gather {
    i64 first, samples, items, item_samples, channels, inputs, pols;
    i64 item_stride, time_stride, channel_stride, antenna_stride, pol_stride;  // in bytes
    i64 zero_byte, real_shift;
};

constexpr int THREAD_SAMPLES = 16;

extern "C" __global__ void gather(const char* ring, const i64* shifts, SAMPLE* plain, Gather g) {
    i64 columns = g.channels * g.inputs, index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    i64 column = index % columns, start = index / columns * THREAD_SAMPLES;
    u32 channel = (u32)column / (u32)g.inputs, input = (u32)column % (u32)g.inputs;
    ring += channel * g.channel_stride + input / (u32)g.pols * g.antenna_stride + input % (u32)g.pols * g.pol_stride;
    i64 sample = g.first + start + shifts[input];
    i64 item = sample / g.item_samples % g.items, time = sample % g.item_samples;
#pragma unroll
    for (int t = 0; t < THREAD_SAMPLES; t++) {
        if (start + t >= g.samples) return;
        const char* from = ring + item * g.item_stride + time * g.time_stride;
#ifdef NIBBLES
        int packed = *from ^ (int)g.zero_byte;
        int real = (signed char)(packed << (4 - g.real_shift)) >> 4;
        int imaginary = (signed char)(packed << g.real_shift) >> 4;
        plain[(start + t) * columns + column] = (SAMPLE)((real & 255) | imaginary * 256);
#else
        plain[(start + t) * columns + column] = __ldg((const SAMPLE*)from);
#endif
        if (++time == g.item_samples) time = 0, item = item + 1 == g.items ? 0 : item + 1;
    }
}

struct Box {
    i64 first_sample, stop_sample, first_channel, stop_channel, first_input, stop_input;
};

extern "C" __global__ void erase(SAMPLE* plain, const Box* boxes, i64 channels, i64 inputs) {
    Box box = boxes[blockIdx.x];
    u32 width = (u32)(box.stop_input - box.first_input);
    u32 area = width * (u32)(box.stop_channel - box.first_channel);
    u32 volume = area * (u32)(box.stop_sample - box.first_sample);
    for (u32 n = blockIdx.y * blockDim.x + threadIdx.x; n < volume; n += gridDim.y * blockDim.x) {
        i64 sample = box.first_sample + n / area, channel = box.first_channel + n % area / width;
        plain[(sample * channels + channel) * inputs + box.first_input + n % width] = 0;
    }
}
