// Placed before one of the correlator's herks, to make it write a strided matrix instead of packed baselines.
// It stores scaled float32 or complex64, or with ADD_TO_INT64 adds to pairs of int64.

struct MatrixProblem : Problem {
    i64 batch_stride, row_stride, column_stride;  // in bytes
    i64 first_input;                              // of the tiles, which is row 0 of the matrix
    i64 height, width, lower, is_real;
    float scale[2][2];  // from the sum's parts to the stored ones: alpha, and any conjugation
};

struct MatrixOutput {
    char* matrix;
    const MatrixProblem& problem;

    __device__ MatrixOutput(void* values, const MatrixProblem& problem, int batch)
        : matrix((char*)values + batch * problem.batch_stride), problem(problem) {}

    __device__ int columns_in(int row) const {
        return row >= (int)problem.height ? 0 : problem.lower ? row + 1 : (int)problem.width;
    }

    __device__ char* address(int row, int column) const {
        return matrix + row * problem.row_stride + column * problem.column_stride;
    }

    __device__ void store(char* to, bool wanted, int real, int imaginary) const {
#if ADD_TO_INT64
        if (wanted) {
            atomicAdd((u64*)to, (u64)(i64)real);
            atomicAdd((u64*)to + 1, (u64)(i64)imaginary);
        }
#else
        float2 value = make_float2(problem.scale[0][0] * real + problem.scale[0][1] * imaginary,
                                   problem.scale[1][0] * real + problem.scale[1][1] * imaginary);
#ifdef __CUDA_ARCH__
        asm volatile("" : "+f"(value.x), "+f"(value.y));  // so that the stores need no branch
#endif
        if (wanted && !problem.is_real) *(float2*)to = value;
        if (wanted && problem.is_real) *(float*)to = value.x;
#endif
    }

    __device__ void put(int i, int j, int real, int imaginary) const {
        int row = i - (int)problem.first_input;
        store(address(row, j), j < columns_in(row), real, imaginary);
    }

    // The fragments are those of Output::put_cells.
    template <int CELLS>
    __device__ void put_cells(int first_i, int first_j, const int* products) const {
        int lane = threadIdx.x % 32;
        int row = first_i - (int)problem.first_input + lane / 8 + (lane & 4), column = first_j + lane % 4;
        int room = columns_in(row) - column;
        char* to = address(row, column);
#pragma unroll
        for (int pair = 0; pair < 2 * CELLS; pair++, to += 4 * problem.column_stride) {
            const int* p = products + pair / 2 * 8 + pair % 2;
            store(to, 4 * pair < room, p[0] + p[6], p[2] - p[4]);
        }
    }
};

#define Problem MatrixProblem
#define Output MatrixOutput

