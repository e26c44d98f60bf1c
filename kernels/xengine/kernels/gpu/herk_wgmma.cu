// Hopper's herk. Each multiprocessor keeps one block, in which a producer thread streams tiles into
// shared memory while two warpgroups multiply them. The producer runs ahead into the next task while
// the last one is being stored.

constexpr int CONSUMER_WARPS = 8;
constexpr int BUFFER_STRIPS = 28;  // so also the most stages

struct Control {
    u64 full[BUFFER_STRIPS], empty[BUFFER_STRIPS];
    Work work[BUFFER_STRIPS];  // set at the stage where a task begins; no blocks means no more work
};

__device__ inline u32 shared_address(const void* pointer) { return (u32)__cvta_generic_to_shared(pointer); }

__device__ inline void wait(u64* barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(barrier)), "r"(parity) : "memory");
}

__device__ inline void arrive(u64* barrier, u32 expected_bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 ::"r"(shared_address(barrier)), "r"(expected_bytes) : "memory");
}

__device__ inline void release(u64* barrier) {
    if (threadIdx.x % 32 == 0)
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ inline void copy(u32 to, const char* from, u32 bytes, u64* barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(shared_address(barrier)) : "memory");
}

// A place in the ring of stages. Producer and consumers each walk their own.
struct Stage {
    u32 buffer;
    int bytes, count, index, parity;

    __device__ u32 address() const { return buffer + index * bytes; }

    __device__ void advance() {
        if (++index == count) index = 0, parity ^= 1;
    }
};

#define REGISTERS_0 \
    "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, " \
    "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define REGISTERS_1 \
    "%34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, " \
    "%50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define REGISTERS_2 \
    "%66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, " \
    "%82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define REGISTERS_3 \
    "%98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, " \
    "%114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"
#define SUMS_4(n) "+r"(sums[n]), "+r"(sums[n + 1]), "+r"(sums[n + 2]), "+r"(sums[n + 3])
#define SUMS_16(n) SUMS_4(n), SUMS_4(n + 4), SUMS_4(n + 8), SUMS_4(n + 12)
#define SUMS_32(n) SUMS_16(n), SUMS_16(n + 16)
#define WGMMA(shape, registers, ...)                                                          \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".s32.s8.s8 {" registers "}, %0, %1, 1;" \
                 : "+l"(a), "+l"(b), __VA_ARGS__)

// One strip times WIDTH strips, over 32 samples.
template <int WIDTH>
__device__ inline void multiply(int* sums, u32 row_address, u32 column_address) {
    constexpr u64 SWIZZLED = 1ull << 62 | (u64)(1024 >> 4) << 32 | 1ull << 16;
    u64 a = SWIZZLED | row_address >> 4, b = SWIZZLED | column_address >> 4;
    if constexpr (WIDTH == 1) WGMMA("m64n64k32", REGISTERS_0, SUMS_32(0));
    if constexpr (WIDTH == 2) WGMMA("m64n128k32", REGISTERS_0 ", " REGISTERS_1, SUMS_32(0), SUMS_32(32));
    if constexpr (WIDTH == 3)
        WGMMA("m64n192k32", REGISTERS_0 ", " REGISTERS_1 ", " REGISTERS_2, SUMS_32(0), SUMS_32(32), SUMS_32(64));
    if constexpr (WIDTH == 4)
        WGMMA("m64n256k32", REGISTERS_0 ", " REGISTERS_1 ", " REGISTERS_2 ", " REGISTERS_3,
              SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96));
}

template <int CELLS>
__device__ inline void store(const Output& output, const Task& task, Job job, const int* sums) {
    auto first_input = [&](int slot) {
        return (slot < task.rows ? task.first_row + slot : task.first_column + slot - task.rows) * STRIP_INPUTS;
    };
    output.put_cells<CELLS>(first_input(job.row) + threadIdx.x / 32 % 4 * 8, first_input(job.column), sums);
}

template <int WIDTH_A, int WIDTH_B>
__device__ inline void consume(Job a, Job b, const Work& work, Control& control, Stage& stage, void* values,
                               const Problem& problem) {
    int sums[32 * (WIDTH_A + WIDTH_B) + 1] = {};
    int previous = 0;
    for (int block = 0; block < work.blocks; block++) {
        wait(&control.full[stage.index], stage.parity);
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int sample = 0; sample < BLOCK_SAMPLES; sample += 32) {
            u32 at = stage.address() + sample;
            multiply<WIDTH_A>(sums, at + a.row * STRIP_BYTES, at + a.column * STRIP_BYTES);
            multiply<WIDTH_B>(sums + 32 * WIDTH_A, at + b.row * STRIP_BYTES, at + b.column * STRIP_BYTES);
        }
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
        if (block) release(&control.empty[previous]);
        previous = stage.index;
        stage.advance();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    release(&control.empty[previous]);
#pragma unroll
    for (int n = 0; n < 32 * (WIDTH_A + WIDTH_B); n++) asm volatile("" : "+r"(sums[n]));  // no read before the wait

    Output output(values, problem, work.channel);
    store<4 * WIDTH_A>(output, work.task, a, sums);
    store<4 * WIDTH_B>(output, work.task, b, sums + 32 * WIDTH_A);
}

__device__ inline void consume_all(int group, Control& control, Stage stage, void* values, const Problem& problem) {
    while (true) {
        wait(&control.full[stage.index], stage.parity);
        Work work = control.work[stage.index];
        if (!work.blocks) return;
        Job a = control.work[stage.index].task.jobs[group][0], b = control.work[stage.index].task.jobs[group][1];
        // Each case has its own sums and stores: shared ones make the compiler serialise the multiplies.
#define WIDTHS(A, B) \
    case A * 4 + B: consume<A, B>(a, b, work, control, stage, values, problem); break;
        switch (__shfl_sync(~0u, a.width * 4 + b.width, 0)) {
            WIDTHS(4, 1) WIDTHS(4, 0) WIDTHS(3, 3) WIDTHS(3, 2) WIDTHS(3, 0) WIDTHS(2, 2)
            WIDTHS(2, 1) WIDTHS(2, 0) WIDTHS(1, 1) WIDTHS(1, 0) WIDTHS(0, 0)
        }
    }
}

// Tasks differ in size, so blocks draw them from a counter, which wraps to zero with the last draw.
__device__ inline void produce_all(const char* tiles, const Task* tasks, u32* counter, Control& control,
                                   Stage stage, const Problem& problem) {
    u32 total = (u32)(problem.channels * problem.splits * problem.tasks);
    for (u32 index = blockIdx.x; index < total; index = gridDim.x + atomicInc(counter, total - 1)) {
        Work work(index, tiles, tasks, problem);
        const Task& task = work.task;
        u32 row_bytes = bytes_of_strips(task.first_row, task.rows, problem);
        u32 column_bytes = task.columns * STRIP_BYTES;
        const char* from = work.tiles;
#pragma unroll 1
        for (int block = 0; block < work.blocks; block++, from += problem.rows * BLOCK_SAMPLES) {
            u64* full = &control.full[stage.index];
            wait(&control.empty[stage.index], stage.parity ^ 1);
            if (block == 0) control.work[stage.index] = work;
            arrive(full, row_bytes + column_bytes);
            copy(stage.address(), from + task.first_row * STRIP_BYTES, row_bytes, full);
            if (column_bytes)
                copy(stage.address() + task.rows * STRIP_BYTES, from + task.first_column * STRIP_BYTES,
                     column_bytes, full);
            stage.advance();
        }
    }
    wait(&control.empty[stage.index], stage.parity ^ 1);
    control.work[stage.index].blocks = 0;
    arrive(&control.full[stage.index], 0);
}

extern "C" __global__ void __launch_bounds__(384, 1)
herk(const char* tiles, const Task* tasks, void* values, Problem problem, int stage_strips, u32* counter,
     u32 stagger_clocks) {
    extern __shared__ char buffer[];  // BUFFER_STRIPS strips, and room to align them
    __shared__ u64 control_words[sizeof(Control) / sizeof(u64)];
    Control& control = *(Control*)control_words;
    Stage stage{(shared_address(buffer) + 1023) & ~1023u, stage_strips * STRIP_BYTES,
                BUFFER_STRIPS / stage_strips, 0, 0};
    if (threadIdx.x < BUFFER_STRIPS) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(&control.full[threadIdx.x])));
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                     ::"r"(shared_address(&control.empty[threadIdx.x])), "n"(CONSUMER_WARPS));
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
    int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (group == 2) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x != 256) return;
        // Equal tasks would all stop to store at once and leave memory idle, so channels start in turn.
        for (u32 start = clock(); (u32)clock() - start < blockIdx.x / (u32)problem.tasks * stagger_clocks;) {}
        produce_all(tiles, tasks, counter, control, stage, problem);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume_all(group, control, stage, values, problem);
    }
}
