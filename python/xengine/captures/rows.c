// Reads rows of a file into memory with a pool of threads. rows.py describes a batch.
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>
#ifdef __x86_64__
#include <tmmintrin.h>
#endif

enum {
    PIECE_BYTES = 1 << 18, // decoded while it is still in the cache
    MAX_GAP_BYTES = 4096,  // reading past so few is cheaper than another call
    MAX_VECTORS = 1024,
    ENDED_EARLY = -1,
};

typedef struct Batch {
    const char *path;
    const int64_t *offsets, *places;
    uint8_t *memory;
    const uint8_t *table; // [256, widening]: what each byte becomes
    int64_t rows, row_bytes, widening;
    uint64_t flipped_bits;
    int64_t looks_for_zeros;
    // The rest is written here, under the lock.
    int64_t saw_zeros, error, pieces, taken, done;
    struct Batch *next;
} Batch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER, has_finished = PTHREAD_COND_INITIALIZER;
static Batch *first, *last;
static int threads;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t divided_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
static int64_t piece_bytes(const Batch *batch) { return PIECE_BYTES / (batch->widening > 2 ? 2 : 1); }

static int64_t rows_in_piece(const Batch *batch)
{
    return batch->row_bytes < piece_bytes(batch) ? piece_bytes(batch) / batch->row_bytes : 1;
}

static int read_all(int file, struct iovec *vectors, int count, int64_t offset)
{
    while (count) {
        ssize_t got = preadv(file, vectors, count, offset);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return got ? errno : ENDED_EARLY;
        for (offset += got; count && (size_t)got >= vectors->iov_len; count--)
            got -= vectors++->iov_len;
        if (count)
            *vectors = (struct iovec){(uint8_t *)vectors->iov_base + got, vectors->iov_len - got};
    }
    return 0;
}

// Any 32 zeros in a row cover one of these aligned pairs of words.
static int has_zeros(const uint8_t *bytes, int64_t size)
{
    for (int64_t at = 0; at + 16 <= size; at += 16) {
        uint64_t words[2];
        memcpy(words, bytes + at, 16);
        if (!(words[0] | words[1]))
            return 1;
    }
    return 0;
}

static void flip(uint8_t *bytes, int64_t size, uint64_t bits)
{
    int64_t at = 0;
    for (uint64_t word; at + 8 <= size; at += 8) {
        memcpy(&word, bytes + at, 8);
        word ^= bits;
        memcpy(bytes + at, &word, 8);
    }
    for (; at < size; at++)
        bytes[at] ^= bits >> at % 8 * 8;
}

static inline void widen(const uint8_t *restrict stored, int64_t size, const uint8_t *restrict table,
                         int widening, uint8_t *restrict decoded)
{
#pragma GCC unroll 8
    for (int64_t at = 0; at < size; at++)
        memcpy(decoded + at * widening, table + stored[at] * widening, widening);
}

// Where each of the two decoded bytes comes from one half of the stored byte, as with two-bit complex samples.
typedef struct {
    int is_usable, high_is_first;
    uint8_t of_low[16], of_high[16];
} Halves;

static Halves halves_of(const uint8_t *table)
{
    Halves halves = {.high_is_first = table[0] != table[2 * 16]};
#ifdef __x86_64__
    halves.is_usable = __builtin_cpu_supports("ssse3") != 0;
#endif
    const uint8_t *by_low = table + halves.high_is_first, *by_high = table + !halves.high_is_first;
    for (int half = 0; half < 16; half++)
        halves.of_low[half] = by_low[2 * half], halves.of_high[half] = by_high[2 * 16 * half];
    for (int byte = 0; byte < 256; byte++)
        halves.is_usable &= by_low[2 * byte] == halves.of_low[byte % 16] && by_high[2 * byte] == halves.of_high[byte / 16];
    return halves;
}

// Decodes sixteen bytes at a time, and returns how many that covers.
#ifdef __x86_64__
__attribute__((target("ssse3")))
static int64_t widen_by_halves(const uint8_t *stored, int64_t size, Halves halves, uint8_t *decoded)
{
    const __m128i of_low = _mm_loadu_si128((void *)halves.of_low), of_high = _mm_loadu_si128((void *)halves.of_high);
    const __m128i mask = _mm_set1_epi8(15);
    for (int64_t at = 0; at + 16 <= size; at += 16) {
        __m128i bytes = _mm_loadu_si128((const void *)(stored + at));
        __m128i low = _mm_shuffle_epi8(of_low, bytes & mask);
        __m128i high = _mm_shuffle_epi8(of_high, _mm_srli_epi16(bytes, 4) & mask);
        __m128i early = halves.high_is_first ? high : low, late = halves.high_is_first ? low : high;
        _mm_storeu_si128((void *)(decoded + 2 * at), _mm_unpacklo_epi8(early, late));
        _mm_storeu_si128((void *)(decoded + 2 * at + 16), _mm_unpackhi_epi8(early, late));
    }
    return size - size % 16;
}
#else
#define widen_by_halves(...) 0
#endif

static int read_piece(const Batch *batch, int64_t piece, int *saw_zeros)
{
    static _Thread_local uint8_t packed[PIECE_BYTES], unwanted[MAX_GAP_BYTES];
    int64_t cuts = divided_up(batch->row_bytes, piece_bytes(batch));
    int64_t first_row = piece / cuts * rows_in_piece(batch), start = piece % cuts * piece_bytes(batch);
    int64_t rows = least(rows_in_piece(batch), batch->rows - first_row);
    int64_t size = least(piece_bytes(batch), batch->row_bytes - start);
    const int64_t *offsets = batch->offsets + first_row, *places = batch->places + first_row;
    uint8_t *memory = batch->memory + start * batch->widening;

    int file = open(batch->path, O_RDONLY | O_CLOEXEC), error = 0;
    if (file < 0)
        return errno;
    for (int64_t row = 0; row < rows && !error;) {
        struct iovec vectors[MAX_VECTORS];
        int count = 0;
        int64_t offset = offsets[row] + start;
        for (;;) {
            vectors[count++] = (struct iovec){batch->table ? packed + row * size : memory + places[row], size};
            if (++row == rows || count + 2 > MAX_VECTORS)
                break;
            int64_t gap = offsets[row] - offsets[row - 1] - size;
            if (gap < 0 || gap > MAX_GAP_BYTES)
                break;
            if (gap)
                vectors[count++] = (struct iovec){unwanted, gap};
        }
        error = read_all(file, vectors, count, offset);
    }
    close(file);

    const Halves halves = batch->widening == 2 ? halves_of(batch->table) : (Halves){0};
    for (int64_t row = 0; row < rows && !error; row++) {
        uint8_t *target = memory + places[row];
        const uint8_t *stored = batch->table ? packed + row * size : target;
        if (batch->looks_for_zeros && !*saw_zeros)
            *saw_zeros = has_zeros(stored, size);
        if (batch->flipped_bits)
            flip(target, size, batch->flipped_bits);
        int64_t done = halves.is_usable ? widen_by_halves(stored, size, halves, target) : 0;
        // Each width is its own loop, so that the copies are single moves.
        switch (batch->table ? batch->widening : 0) {
        case 2: widen(stored + done, size - done, batch->table, 2, target + 2 * done); break;
        case 4: widen(stored, size, batch->table, 4, target); break;
        case 8: widen(stored, size, batch->table, 8, target); break;
        }
    }
    return error;
}

// Called with the lock held, and work waiting.
static void do_next_piece(void)
{
    Batch *batch = first;
    int64_t piece = batch->taken++;
    if (batch->taken == batch->pieces)
        first = batch->next;
    pthread_mutex_unlock(&lock);
    int saw_zeros = 0, error = read_piece(batch, piece, &saw_zeros);
    pthread_mutex_lock(&lock);
    batch->saw_zeros |= saw_zeros;
    if (error)
        batch->error = error;
    if (++batch->done == batch->pieces)
        pthread_cond_broadcast(&has_finished);
}

static void *work(void *unused)
{
    pthread_mutex_lock(&lock);
    for (;;) {
        while (!first)
            pthread_cond_wait(&has_work, &lock);
        do_next_piece();
    }
    return unused;
}

// A forked child has none of the threads.
static void forget_threads(void)
{
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&has_work, NULL);
    pthread_cond_init(&has_finished, NULL);
    first = NULL, threads = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_threads); }

// Queues a batch, which must stay in place until xengine_rows_wait returns. The pool grows to so many helpers.
void xengine_rows_start(Batch *batch, int helpers)
{
    batch->pieces = divided_up(batch->rows, rows_in_piece(batch)) * divided_up(batch->row_bytes, piece_bytes(batch));
    if (!batch->pieces)
        return;
    pthread_mutex_lock(&lock);
    for (pthread_t thread; threads < least(helpers, batch->pieces - 1); threads++) {
        if (pthread_create(&thread, NULL, work, NULL))
            break;
        pthread_detach(thread);
    }
    *(first ? &last->next : &first) = batch;
    last = batch;
    pthread_mutex_unlock(&lock);
    (batch->pieces > 1 ? pthread_cond_broadcast : pthread_cond_signal)(&has_work);
}

// The caller works too, so a batch finishes even with no helper.
void xengine_rows_wait(Batch *batch)
{
    pthread_mutex_lock(&lock);
    while (batch->done < batch->pieces) {
        if (batch->taken < batch->pieces)
            do_next_piece();
        else
            pthread_cond_wait(&has_finished, &lock);
    }
    pthread_mutex_unlock(&lock);
}
