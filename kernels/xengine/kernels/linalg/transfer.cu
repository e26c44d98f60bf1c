// target = alpha * source + beta * target, between strided [batch, row, column] arrays of PARTS numbers each.
// FROM and TO are the types of their parts, and NUMBER that of the arithmetic. Where the two lie along
// different axes, a tile turns in shared memory, so that loads and stores are both coalesced.

typedef signed char i8;

// Written out, because the toolkit's headers may not be installed.
struct Half {
#ifdef __CUDA_ARCH__
    unsigned short bits;

    Half() = default;
    __device__ Half(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
    __device__ operator float() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
#else
    _Float16 number;

    Half() = default;
    __device__ Half(float value) : number((_Float16)value) {}
    __device__ operator float() const { return (float)number; }
#endif
};

template <typename Part>
struct alignas(sizeof(Part) * PARTS) Stored {
    Part part[PARTS];
};

struct Value {
    NUMBER real, imaginary;
};

struct Side {
    i64 batch_stride, row_stride, column_stride;  // in bytes
    i64 runs_down;                                // neighbouring threads take neighbouring rows
};

struct Transfer {
    i64 batches, rows, columns, row_tiles, column_tiles, keep, conjugate, twin;
    Side source, target;
    i64 part_stride, paired;  // of the source; paired parts are adjacent and aligned
};

struct Scale {
    double real, imaginary;

    __device__ Value times(Value value) const {
        NUMBER x = (NUMBER)real, y = (NUMBER)imaginary;
        if (y == 0) return {x * value.real, x * value.imaginary};  // a NaN stays in its own part
        return {x * value.real - y * value.imaginary, x * value.imaginary + y * value.real};
    }
};

struct Scales {
    Scale alpha, beta;
};

enum Keep { ALL, LOWER, BELOW_DIAGONAL };

constexpr int TILE = 32;
constexpr int TURNS = 4;
constexpr int THREADS = TILE * TILE / TURNS;

template <typename Part>
__device__ inline Value widen(Stored<Part> stored) {
    return {(NUMBER)stored.part[0], PARTS == 2 ? (NUMBER)stored.part[PARTS - 1] : 0};
}

__device__ inline Value load(const char* from, const Transfer& job) {
    if (PARTS == 1 || job.paired) return widen(*(const Stored<FROM>*)from);
    return {(NUMBER)*(const FROM*)from, (NUMBER)*(const FROM*)(from + job.part_stride)};
}

__device__ inline void store(char* to, Value value) {
    Stored<TO> stored;
    stored.part[PARTS - 1] = (TO)value.imaginary;
    stored.part[0] = (TO)value.real;
    *(Stored<TO>*)to = stored;
}

// A thread's elements of one tile.
struct Walk {
    int first_row, first_column, row_step, column_step, rows, columns, above;
    i64 first, step;

    __device__ Walk(const Side& side, const Transfer& job, i64 batch, int top, int left) {
        int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE;
        first_row = side.runs_down ? fast : slow, first_column = side.runs_down ? slow : fast;
        row_step = side.runs_down ? 0 : TILE / TURNS, column_step = TILE / TURNS - row_step;
        rows = (int)job.rows - top, columns = (int)job.columns - left;
        above = job.keep == ALL ? TILE : top - left - (job.keep == BELOW_DIAGONAL);
        first = batch * side.batch_stride + (top + first_row) * side.row_stride + (left + first_column) * side.column_stride;
        step = row_step * side.row_stride + column_step * side.column_stride;
    }

    __device__ int row(int turn) const { return first_row + turn * row_step; }
    __device__ int column(int turn) const { return first_column + turn * column_step; }
    __device__ i64 offset(int turn) const { return first + turn * step; }

    __device__ bool wants(int turn) const {
        return row(turn) < rows && column(turn) < columns && column(turn) - row(turn) <= above;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
transfer(const char* source, char* target, Transfer job, Scales scales) {
    __shared__ Value turned[TILE][TILE + 1];
    u32 row_tiles = (u32)job.row_tiles, column_tiles = (u32)job.column_tiles;
    for (u32 tile = blockIdx.x; tile < (u32)job.batches * row_tiles * column_tiles; tile += gridDim.x) {
        u32 batch = tile / column_tiles / row_tiles;
        int top = tile / column_tiles % row_tiles * TILE, left = tile % column_tiles * TILE;
        if (job.keep != ALL && left > top) continue;
        Walk from(job.source, job, batch, top, left), to(job.target, job, batch, top, left);
        Value values[TURNS] = {}, old[TURNS] = {};
        bool adds = scales.beta.real != 0 || scales.beta.imaginary != 0;
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (from.wants(turn)) values[turn] = load(source + from.offset(turn), job);
            if (adds && to.wants(turn)) old[turn] = widen(*(const Stored<TO>*)(target + to.offset(turn)));
        }
        if (job.source.runs_down != job.target.runs_down) {
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) turned[from.row(turn)][from.column(turn)] = values[turn];
            __syncthreads();
#pragma unroll
            for (int turn = 0; turn < TURNS; turn++) values[turn] = turned[to.row(turn)][to.column(turn)];
            __syncthreads();
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (!to.wants(turn)) continue;
            if (job.conjugate) values[turn].imaginary = -values[turn].imaginary;
            Value value = scales.alpha.times(values[turn]);
            if (adds) {
                Value kept = scales.beta.times(old[turn]);
                value = {value.real + kept.real, value.imaginary + kept.imaginary};
            }
            if (job.keep == LOWER && to.column(turn) - to.row(turn) == to.above) value.imaginary = 0;
            store(target + to.offset(turn), value);
            if (job.twin) store(target + to.offset(turn) + job.twin, {-value.imaginary, value.real});
        }
    }
}
