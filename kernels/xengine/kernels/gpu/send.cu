// Copies page-locked host memory to the device by reading it across the bus.

extern "C" __global__ void send(const u64* host, u64* device, i64 words) {
    i64 word = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (word < words) device[word] = host[word];
}
