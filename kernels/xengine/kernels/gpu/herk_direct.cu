// Hopper's herk straight from [time, channel, input], so that the voltages cross the GPU's memory once.
//
// One warpgroup copies a time block into a stage, a second turns it into tiles where it lies, and two more
// multiply it and count its statistics. A pair of strips arrives as a row for each sample, with 16 bytes for
// each group of eight inputs.
// Copies are aligned to 16 bytes, so a channel may begin with a few inputs of its neighbour: the strays.

#define NARROW
#include "wgmma.cuh"

constexpr int ROW_BYTES = 2 * 2 * STRIP_INPUTS;
constexpr int MAX_STAGES = BUFFER_STRIPS / 4;
constexpr int MAX_SLOTS = 6;
constexpr int GROUP_BYTES = STRIP_BYTES / 4;

// Strides are in bytes. A work takes `work_channels` channels, each with `1 << strip_bits` strip numbers.
struct Voltages {
    i64 address, time_stride, channel_stride, channels, work_channels, strip_bits, clip_level;
};

// The channel of a slot's strip, and the input that its first sample belongs to.
struct Place {
    int channel, first_input;
    const char* first_sample;

    __device__ Place(const Work& work, int slot, const Voltages& voltages) {
        int strip = strip_in(work.task, slot), bits = (int)voltages.strip_bits;
        channel = work.channel * (int)voltages.work_channels + (strip >> bits);
        i64 start = voltages.address + channel * voltages.channel_stride;
        first_input = (strip & (1 << bits) - 1) * STRIP_INPUTS - (int)(start & 15) / 2;
        first_sample = (const char*)start + 2 * first_input;
    }

    __device__ bool has_group(int group, const Voltages& voltages, const Problem& problem) const {
        return channel < (int)voltages.channels && first_input + 8 * group < (int)problem.inputs;
    }
};

struct Loading {
    u64 loaded[MAX_STAGES];
    u32 next_index[2];
};

__device__ inline void arrive(u64* barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// Group g of sample t goes to piece g ^ t % 8 of its row, so that a group's samples lie in different banks.
// Eight threads fill a row: copies that scatter a line of memory over several rows are far slower.
__device__ inline void load_work(const Work& work, Control& control, Loading& loading, Stage& stage,
                                 const Voltages& voltages, const Problem& problem) {
    int thread = threadIdx.x % 128, first_sample = work.first_block * BLOCK_SAMPLES + thread / 8;
    const char* from[MAX_SLOTS / 2];
    bool wanted[MAX_SLOTS / 2];
#pragma unroll
    for (int pass = 0; pass < MAX_SLOTS / 2; pass++) {
        int slot = 2 * pass + thread % 8 / 4;
        Place place(work, slot, voltages);
        wanted[pass] = slot < work.task.rows + work.task.columns && place.has_group(thread % 4, voltages, problem);
        from[pass] = place.first_sample + thread % 4 * 16 + first_sample * voltages.time_stride;
    }
    int left = (int)problem.count - first_sample;
#pragma unroll 1
    for (int block = 0; block < work.blocks; block++, left -= BLOCK_SAMPLES) {
        if (block) wait(&control.empty[stage.index], stage.parity ^ 1);
        u32 to = stage.address() + thread / 8 * ROW_BYTES + (thread / 8 ^ thread) % 8 * 16;
#pragma unroll
        for (int sample = 0; sample < BLOCK_SAMPLES; sample += 16)
#pragma unroll
            for (int pass = 0; pass < MAX_SLOTS / 2; pass++) {
                if (wanted[pass])  // what is not read becomes zero
                    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                                 ::"r"(to + pass * 2 * STRIP_BYTES + sample * ROW_BYTES), "l"(from[pass]),
                                 "r"(sample < left ? 16 : 0) : "memory");
                from[pass] += 16 * voltages.time_stride;
            }
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                     ::"r"(shared_address(&loading.loaded[stage.index])) : "memory");
        if (thread == 0) arrive(&loading.loaded[stage.index]);
        stage.advance();
    }
}

// Blocks draw their tasks from a counter, which wraps to zero with the last draw.
__device__ inline void load_all(const Task* tasks, u32* counter, Control& control, Loading& loading, Stage stage,
                                const Voltages& voltages, const Problem& problem) {
    u32 total = (u32)(problem.channels * problem.splits * problem.tasks), turn = 0;
    bool leader = threadIdx.x % 128 == 0;
    for (u32 index = blockIdx.x; index < total; turn ^= 1) {
        Work work(index, tasks, problem);
        wait(&control.empty[stage.index], stage.parity ^ 1);
        if (leader) control.work[stage.index] = work;
        load_work(work, control, loading, stage, voltages, problem);
        if (leader) loading.next_index[turn] = gridDim.x + atomicInc(counter, total - 1);
        asm volatile("bar.sync 1, 128;" ::: "memory");
        index = loading.next_index[turn];
    }
    wait(&control.empty[stage.index], stage.parity ^ 1);
    asm volatile("cp.async.wait_all;" ::: "memory");
    if (leader) control.work[stage.index].blocks = 0, arrive(&loading.loaded[stage.index]);
    arrive(&loading.loaded[stage.index]);
}

// A warp's eight inputs of a strip. A thread has 32 samples of input lane / 4, in one order for all inputs.
struct Group {
    u32 words[16];

    __device__ void load(u32 pair_address, int group) {
        u32 lane = threadIdx.x % 32, at = pair_address + lane * ROW_BYTES + (group ^ lane % 8) * 16;
#pragma unroll
        for (int n = 0; n < 16; n += 4)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[n]), "=r"(words[n + 1]), "=r"(words[n + 2]), "=r"(words[n + 3])
                         : "r"(at + 8 * n * ROW_BYTES) : "memory");
    }

    // The real or imaginary parts of four samples.
    __device__ u32 parts(int n, int part) const {
        return __byte_perm(words[2 * n], words[2 * n + 1], part ? 0x7531 : 0x6420);
    }

    // Neighbouring inputs lie two rows apart, so a thread's pieces are 0, 1, 4 or 5, and then 2 on.
    __device__ void store(u32 pair_address, int group) const {
        u32 lane = threadIdx.x % 32, row = real_row(lane / 4), piece = (lane & 1 | (lane & 2) * 2) ^ row;
        u32 at = pair_address + (16 * group + row) * BLOCK_SAMPLES;
#pragma unroll
        for (int n = 0; n < 8; n += 4)
#pragma unroll
            for (int part = 0; part < 2; part++)
                asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
                             ::"r"(at + 8 * part * BLOCK_SAMPLES + (piece ^ n / 2) * 16), "r"(parts(n, part)),
                             "r"(parts(n + 1, part)), "r"(parts(n + 2, part)), "r"(parts(n + 3, part)) : "memory");
    }
};

__device__ inline void turn_all(Control& control, Loading& loading, Stage stage) {
    int warp = threadIdx.x / 32 % 4, blocks_left = 0, strips = 0;
    for (;; stage.advance(), blocks_left--) {
        wait(&loading.loaded[stage.index], stage.parity);
        if (!blocks_left) {
            const Work& work = control.work[stage.index];
            blocks_left = work.blocks, strips = work.task.rows + work.task.columns;
            if (!blocks_left) return release(&control.full[stage.index]);
        }
#pragma unroll 1
        for (int slot = 0; slot < strips; slot += 2) {
            u32 pair_address = stage.address() + slot * STRIP_BYTES;
            Group first, second;
            first.load(pair_address, warp), second.load(pair_address, 4 + warp);
            asm volatile("bar.sync 2, 128;" ::: "memory");  // all have read what any will overwrite
            first.store(pair_address, warp);
            if (slot + 1 < strips) second.store(pair_address, 4 + warp);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        release(&control.full[stage.index]);
    }
}

// The clips and fourth powers of one input, over the quarter of its samples that a thread reads.
struct Tally {
    u64 fourth;
    u32 clips_times_128;

    // From a group's 16 rows of a tile, of which a thread reads real row lane / 4 and its imaginary row.
    __device__ void add(u32 group_address, u32 clip_level) {
        u32 lane = threadIdx.x % 32, words[16];
        u32 at = group_address + lane % 16 * BLOCK_SAMPLES + (lane / 16 ^ lane % 8) * 16;
#pragma unroll
        for (int n = 0; n < 16; n += 4)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[n]), "=r"(words[n + 1]), "=r"(words[n + 2]), "=r"(words[n + 3])
                         : "r"(at ^ 8 * n) : "memory");
        u32 bound = 0;  // at least the fourth power of any sample
#pragma unroll
        for (int n = 0; n < 16; n++) {
            u32 two = __byte_perm(words[n & ~1], words[n | 1], n % 2 ? 0x7362 : 0x5140);
            u32 early = dot4(two & 0xffff, two, 0), late = dot4(two & 0xffff0000, two, 0);
            u32 both = early * early + late * late;
            fourth += both, bound |= both;
        }
        if (__all_sync(~0u, bound < clip_level * clip_level * clip_level * clip_level)) return;
        u32 headroom = (128 - clip_level) * 0x01010101;
#pragma unroll
        for (int n = 0; n < 16; n += 2) {
            u32 clips = __vabsdiffs4(words[n], 0) + headroom | __vabsdiffs4(words[n + 1], 0) + headroom;
            clips_times_128 = __dp4a(clips & 0x80808080, 0x01010101u, clips_times_128);
        }
    }
};

// Each strip is in one triangle, whose multiplying warps count its statistics while the tensor cores work.
// Warp w takes group w % 4 of slots w / 4 and w / 4 + 2.
struct Statistics {
    Tally tallies[2] = {};
    bool counted[2];
    u32 clip_level;

    __device__ static int slot(int n) { return threadIdx.x / 128 + 2 * n; }

    __device__ Statistics(const Work& work, const Voltages& voltages, const Problem& problem)
        : clip_level((u32)voltages.clip_level) {
#pragma unroll
        for (int n = 0; n < 2; n++)
            counted[n] = __any_sync(~0u, !work.task.columns && slot(n) < work.task.rows &&
                Place(work, slot(n), voltages).has_group(threadIdx.x / 32 % 4, voltages, problem));
    }

    __device__ void see(u32 stage_address) {
#pragma unroll
        for (int n = 0; n < 2; n++)
            if (counted[n]) tallies[n].add(stage_address + (threadIdx.x / 32 + 8 * n) * GROUP_BYTES, clip_level);
        __syncwarp();  // one lane releases the stage for all
    }
};

struct Results {
    void* values;
    u64* clipped;
    double* fourth;
    const Voltages& voltages;
    const Problem& problem;

    __device__ Statistics start(const Work& work) const { return Statistics(work, voltages, problem); }

    __device__ void finish(const Work& work, const Statistics& statistics) const {
#pragma unroll
        for (int n = 0; n < 2; n++) {
            u64 total = statistics.tallies[n].fourth;
            u32 clips = statistics.tallies[n].clips_times_128 / 128, row = threadIdx.x % 32 / 4;
            for (int distance = 1; distance < 4; distance *= 2)
                total += __shfl_xor_sync(~0u, total, distance), clips += __shfl_xor_sync(~0u, clips, distance);
            Place place(work, Statistics::slot(n), voltages);
            u32 input = place.first_input + threadIdx.x / 32 % 4 * 8 + row / 2 + row % 2 * 4;
            if (threadIdx.x % 4 || input >= (u32)problem.inputs) continue;
            if (clips) atomicAdd(clipped + place.channel * problem.inputs + input, (u64)clips);
            if (total) atomicAdd(fourth + place.channel * problem.inputs + input, (double)total);
        }
    }

    template <int CELLS>
    __device__ void store(const Work& work, Job job, const int* sums) const {
        Place row(work, job.row, voltages), column(work, job.column, voltages);
        if (CELLS && row.channel < (int)voltages.channels)
            Output(values, problem, row.channel)
                .put_cells<CELLS>(row.first_input + threadIdx.x / 32 % 4 * 8, column.first_input, sums);
    }
};

// The problem's channels are works' worth of them.
extern "C" __global__ void __launch_bounds__(512, 1)
herk(Voltages voltages, const Task* tasks, void* values, u64* clipped, double* fourth, Problem problem,
     int stage_strips, u32* counter) {
    extern __shared__ char buffer[];  // BUFFER_STRIPS strips, and room to align them
    __shared__ u64 control_words[sizeof(Control) / sizeof(u64)];
    __shared__ Loading loading;
    Control& control = *(Control*)control_words;
    Stage stage{(shared_address(buffer) + 1023) & ~1023u, stage_strips * STRIP_BYTES,
                BUFFER_STRIPS / stage_strips, 0, 0};
    stage.buffer = __shfl_sync(~0u, stage.buffer, 0);  // or it is worked out again at every use
    if (threadIdx.x < MAX_STAGES) {
        start_barrier(&loading.loaded[threadIdx.x], 128 + 1);  // each thread's copies, and the leader's work
        start_barrier(&control.full[threadIdx.x], 4);
        start_barrier(&control.empty[threadIdx.x], CONSUMER_WARPS);
    }
    __syncthreads();
    int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (group == 3) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        load_all(tasks, counter, control, loading, stage, voltages, problem);
    } else if (group == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
        turn_all(control, loading, stage);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 208;");
        consume_all(group, control, stage, Results{values, clipped, fourth, voltages, problem});
    }
}
