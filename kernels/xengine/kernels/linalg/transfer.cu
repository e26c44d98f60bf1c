// target = alpha * source + beta * target, between strided [batch, row, column] arrays of PARTS numbers each.
// FROM and TO are the types of their parts, NUMBER that of the arithmetic, and BITS holds a source element.
// Where the two lie along different axes, a tile turns in shared memory, so that both are coalesced.
// COPIES promises that alpha is 1 and beta 0, and that every element is kept.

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

// A source element is held whole until it is used; taking it apart at once would make each load wait for the last.
union Held {
    BITS bits;
    Stored<FROM> stored;
};

struct Value {
    NUMBER real, imaginary;
};

struct Side {
    i64 batch_stride, row_stride, column_stride;  // in bytes
    i64 runs_down;                                // neighbouring threads take neighbouring rows
};

struct Transfer {
    i64 rows, columns, row_tiles, column_tiles, keep, conjugate, twin;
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
constexpr int TURNS = COPIES ? 16 : 8;
constexpr int THREADS = TILE * TILE / TURNS;

template <typename Part>
__device__ inline Value widen(Stored<Part> stored) {
    return {(NUMBER)stored.part[0], PARTS == 2 ? (NUMBER)stored.part[PARTS - 1] : 0};
}

__device__ inline void store(char* to, Value value) {
    Stored<TO> stored;
    stored.part[PARTS - 1] = (TO)value.imaginary;
    stored.part[0] = (TO)value.real;
    *(Stored<TO>*)to = stored;
}

// A thread's elements of one tile.
struct Walk {
    int first_row, first_column, row_step, column_step;
    int begin, end;  // the turns that are in the array, and kept
    int diagonal;    // the turn on it
    i64 first, step;

    __device__ Walk(const Side& side, const Transfer& job, u32 batch, int top, int left) {
        bool down = side.runs_down;
        int fast = threadIdx.x % TILE, slow = threadIdx.x / TILE * TURNS;
        first_row = down ? fast : slow, first_column = down ? slow : fast, row_step = !down, column_step = down;
        int row = top + first_row, column = left + first_column;
        int rows = (int)job.rows - row, columns = (int)job.columns - column;
        begin = 0, end = min(rows, columns) <= 0 ? 0 : down ? columns : rows;
        diagonal = down ? row - column : column - row;
        if (!COPIES && job.keep != ALL) {
            if (down) end = min(end, diagonal + (job.keep == LOWER));
            else begin = diagonal + (job.keep != LOWER);
        }
        first = batch * side.batch_stride + row * side.row_stride + column * side.column_stride;
        step = down ? side.column_stride : side.row_stride;
    }

    __device__ bool wants(int turn) const { return begin <= turn && turn < end; }

    __device__ int slot(int turn) const {
        return first_row * (TILE + 1) + first_column + turn * (row_step * (TILE + 1) + column_step);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
transfer(const char* source, char* target, Transfer job, Scales scales) {
    __shared__ BITS turned[TILE * (TILE + 1)];
    u32 row_tiles = (u32)job.row_tiles, column_tiles = (u32)job.column_tiles, tile = blockIdx.x;
    u32 batch = tile / column_tiles / row_tiles;
    int top = tile / column_tiles % row_tiles * TILE, left = tile % column_tiles * TILE;
    if (!COPIES && job.keep != ALL && left > top) return;
    Walk from(job.source, job, batch, top, left), to(job.target, job, batch, top, left);
    source += from.first, target += to.first;

    bool adds = !COPIES && (scales.beta.real != 0 || scales.beta.imaginary != 0);
    BITS values[TURNS] = {};
    Stored<TO> old[TURNS] = {};
    if (PARTS == 1 || job.paired) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++, source += from.step)
            if (from.wants(turn)) values[turn] = *(const BITS*)source;
    } else {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++, source += from.step) {
            if (!from.wants(turn)) continue;
            Held held;
            for (int part = 0; part < PARTS; part++) held.stored.part[part] = *(const FROM*)(source + part * job.part_stride);
            values[turn] = held.bits;
        }
    }
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
        if (adds && to.wants(turn)) old[turn] = *(const Stored<TO>*)(target + turn * to.step);

    if (job.source.runs_down != job.target.runs_down) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) turned[from.slot(turn)] = values[turn];
        __syncthreads();
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) values[turn] = turned[to.slot(turn)];
    }

    NUMBER sign = job.conjugate ? -1 : 1;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++, target += to.step) {
        Value value = widen(Held{values[turn]}.stored);
        value.imaginary *= sign;
        if (!COPIES) value = scales.alpha.times(value);
        if (adds) {
            Value kept = scales.beta.times(widen(old[turn]));
            value = {value.real + kept.real, value.imaginary + kept.imaginary};
        }
        if (!COPIES && job.keep == LOWER && turn == to.diagonal) value.imaginary = 0;
        if (to.wants(turn)) store(target, value);
        if (to.wants(turn) && job.twin) store(target + job.twin, {-value.imaginary, value.real});
    }
}
