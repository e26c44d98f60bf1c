// stefcal.py and redundant.py.
// The sums are Hermitian, so a thread reads its antenna's column, and a warp reads neighbouring values.

constexpr float GOLDEN_ANGLE = 2.399963f, TOLERANCE = 1e-5f;
constexpr int GROUP = 32, MOST_ROWS = 8;

template <typename Number>
__device__ inline void multiply(i64 items, const Number* matrices, const Number* vectors, Number* result,
                                i64 layers, i64 n, i64 columns) {
    i64 element = thread_index();
    if (element >= items) return;
    i64 row = element / columns, problem = row / (layers * n);
    Number sum = {};
    for (i64 k = 0; k < n; k++) sum += matrices[row * n + k] * vectors[(problem * n + k) * columns + element % columns];
    result[element] = sum;
}

extern "C" __global__ void multiply_real(i64 items, const float* matrices, const float* vectors, float* result,
                                         i64 layers, i64 n, i64 columns) {
    multiply(items, matrices, vectors, result, layers, n, columns);
}

extern "C" __global__ void multiply_complex(i64 items, const Complex* matrices, const Complex* vectors,
                                            Complex* result, i64 layers, i64 n, i64 columns) {
    multiply(items, matrices, vectors, result, layers, n, columns);
}

// The inverses of Hermitian matrices that are positive or zero, and zero where there is none.
__device__ inline Matrix<1> inverse(Matrix<1> m) {
    m.at[0][0] = {m.at[0][0].re > 0 ? 1 / m.at[0][0].re : 0, 0};
    return m;
}

__device__ inline Matrix<2> inverse(Matrix<2> m) {
    float scale = 1 / fmaxf(m.at[0][0].re + m.at[1][1].re, TINY);
    m = m * scale;
    float determinant = m.at[0][0].re * m.at[1][1].re - power(m.at[0][1]);
    Matrix<2> cofactors = {{{m.at[1][1], m.at[0][1] * -1.0f}, {m.at[1][0] * -1.0f, m.at[0][0]}}};
    return cofactors * (determinant > 0 ? scale / determinant : 0.0f);
}

template <int SIZE>
__device__ inline float largest(const Matrix<SIZE>& m) {
    float most = 0;
    EACH_ELEMENT(SIZE) most = fmaxf(most, magnitude(m.at[p][q]));
    return most;
}

// A batch of problems of n antennas. `start` may be null. Each step reads the gains `from` and writes them `to`.
// Each launch is short, since the herk needs whole multiprocessors and cannot start while a block holds one.
template <int SIZE>
struct StefCal {
    const Complex* cross;
    const float *gram, *amplitudes;
    const int* hubs;
    const Matrix<SIZE>* start;
    bool* converged;
    i64 n, phase_only;
    Matrix<SIZE>*gains, *from, *to;
    float *explained, *predicted;

    __device__ Matrix<SIZE> pair(i64 problem, i64 a, i64 b) const {
        Matrix<SIZE> result;
        EACH_ELEMENT(SIZE) result.at[p][q] = conj(cross[(((problem * n + b) * SIZE + q) * n + a) * SIZE + p]);
        return result;
    }

    __device__ i64 problem_of_group() const { return blockIdx.x / (u32)((n + GROUP - 1) / GROUP); }

    // A block has a group of antennas, and its rows share out their partners.
    // Returns the place of the antenna whose sums this thread has, or -1.
    __device__ i64 equations(Matrix<SIZE>& top, Matrix<SIZE>& bottom) const {
        __shared__ Matrix<SIZE> parts[2][MOST_ROWS][GROUP];
        i64 problem = problem_of_group(), offset = problem * n;
        int a = blockIdx.x % (u32)((n + GROUP - 1) / GROUP) * GROUP + threadIdx.x;
        top = bottom = Matrix<SIZE>{};
        if (a < n) {
#pragma unroll 4
            for (int b = threadIdx.y; b < n; b += blockDim.y) {
                Matrix<SIZE> gain = from[offset + b];
                top = top + pair(problem, a, b) * gain;
                bottom = bottom + adjoint(gain) * gain * gram[(offset + b) * n + a];
            }
        }
        parts[0][threadIdx.y][threadIdx.x] = top, parts[1][threadIdx.y][threadIdx.x] = bottom;
        __syncthreads();
        if (threadIdx.y || a >= n) return -1;
        for (int row = 1; row < blockDim.y; row++)
            top = top + parts[0][row][threadIdx.x], bottom = bottom + parts[1][row][threadIdx.x];
        return offset + a;
    }

    __device__ void step() const {
        if (converged[problem_of_group()]) return;
        Matrix<SIZE> top, bottom;
        i64 at = equations(top, bottom);
        if (at < 0) return;
        to[at] = top * inverse(bottom);
        if (phase_only) to[at].at[0][0] = phasor(top.at[0][0]) * amplitudes[at];
    }

    __device__ void evaluate() const {
        Matrix<SIZE> top, bottom;
        i64 at = equations(top, bottom);
        if (at >= 0) explained[at] = inner(from[at], top), predicted[at] = inner(from[at], from[at] * bottom);
    }

    // The rest take a block for each problem. This writes a fresh guess to `gains`, and a warm one to `to`.
    __device__ void guess() const {
        int hub = hubs[blockIdx.x];
        for (int a = threadIdx.x; a < n; a += blockDim.x) {
            i64 at = blockIdx.x * n + a;
            Matrix<SIZE> fresh = pair(blockIdx.x, a, hub);
            if (!(largest(fresh) > 0)) {
                float angle = a == hub ? 0 : a * GOLDEN_ANGLE;
                EACH_ELEMENT(SIZE) fresh.at[p][q] = p == q ? Complex{cosf(angle), sinf(angle)} : Complex{0, 0};
            }
            to[at] = gains[at] = fresh * (1 / fmaxf(largest(fresh), TINY)) * amplitudes[at];
            if (start && largest(start[at]) > 0) {
                to[at] = start[at];
                if (phase_only) to[at].at[0][0] = phasor(start[at].at[0][0]) * amplitudes[at];
            }
        }
    }

    // Takes the gains `from` where they fit better. Their sums follow those of `gains`.
    __device__ void choose() const {
        i64 first = blockIdx.x * n, later = gridDim.x * n;
        float fresh_fit = 0, warm_fit = 0;
        for (i64 at = first + threadIdx.x; at < first + n; at += blockDim.x) {
            fresh_fit += 2 * explained[at] - predicted[at];
            warm_fit += 2 * explained[later + at] - predicted[later + at];
        }
        fresh_fit = block_sum(fresh_fit);
        if (block_sum(warm_fit) > fresh_fit)
            for (i64 at = first + threadIdx.x; at < first + n; at += blockDim.x) gains[at] = from[at];
    }

    // The mean of the two sides of the last step.
    __device__ void settle() const {
        if (converged[blockIdx.x]) return;
        float change = 0, size = 0;
        for (i64 first = blockIdx.x * n, at = first + threadIdx.x; at < first + n; at += blockDim.x) {
            Matrix<SIZE> difference = to[at] + from[at] * -1.0f;
            gains[at] = (from[at] + to[at]) * 0.5f;
            change += inner(difference, difference), size += inner(gains[at], gains[at]);
        }
        change = block_sum(change), size = block_sum(size);
        if (threadIdx.x == 0) converged[blockIdx.x] = change <= TOLERANCE * TOLERANCE * size;
    }
};

extern "C" __global__ void stefcal_guess_1(StefCal<1> batch) { batch.guess(); }
extern "C" __global__ void stefcal_guess_2(StefCal<2> batch) { batch.guess(); }
extern "C" __global__ void stefcal_choose_1(StefCal<1> batch) { batch.choose(); }
extern "C" __global__ void stefcal_choose_2(StefCal<2> batch) { batch.choose(); }
extern "C" __global__ void stefcal_step_1(StefCal<1> batch) { batch.step(); }
extern "C" __global__ void stefcal_step_2(StefCal<2> batch) { batch.step(); }
extern "C" __global__ void stefcal_settle_1(StefCal<1> batch) { batch.settle(); }
extern "C" __global__ void stefcal_settle_2(StefCal<2> batch) { batch.settle(); }
extern "C" __global__ void stefcal_evaluate_1(StefCal<1> batch) { batch.evaluate(); }
extern "C" __global__ void stefcal_evaluate_2(StefCal<2> batch) { batch.evaluate(); }

// A block solves one problem, with a thread for each antenna.
extern "C" __global__ void __launch_bounds__(512)
    redundant(const Complex* cross, const float* gram, const int* pairs, const int* bounds, const int* places,
              Complex* values, Complex* gains, Complex* tops, float* bottoms, i64 n, i64 groups, i64 steps,
              float damping) {
    i64 offset = blockIdx.x * n;
    cross += offset * n, gram += offset * n, values += blockIdx.x * groups;
    gains += offset, tops += offset, bottoms += offset;
    for (i64 step = 0; step <= steps; step++) {
        for (int group = threadIdx.x; group < groups; group += blockDim.x) {
            Complex total = {0, 0};
            float weight = 0;
            for (int member = bounds[group]; member < bounds[group + 1]; member++) {
                int pair = pairs[member];
                Complex paired = conj(gains[pair / (int)n]) * gains[pair % (int)n];
                total += cross[pair] * paired, weight += gram[pair] * power(paired);
            }
            values[group] = total * (1 / fmaxf(weight, TINY));
        }
        __syncthreads();
        for (int a = threadIdx.x; a < n; a += blockDim.x) {
            Complex top = {0, 0};
            float bottom = 0;
            for (i64 b = 0; b < n; b++) {
                int at = places[b * n + a];
                if (at == 2 * groups) continue;
                Complex model = at < groups ? values[at] : conj(values[at - groups]);
                top += conj(cross[b * n + a]) * model * gains[b];
                bottom += gram[b * n + a] * power(model) * power(gains[b]);
            }
            tops[a] = top, bottoms[a] = bottom;
        }
        __syncthreads();
        if (step < steps)
            for (int a = threadIdx.x; a < n; a += blockDim.x)
                gains[a] += (tops[a] * (1 / fmaxf(bottoms[a], TINY)) - gains[a]) * damping;
        __syncthreads();
    }
}
