// Copies short rows between strided arrays, for which numpy spends more on each row than the copy takes.
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "pool.h"

// Threads take about this many bytes at a time.
#define PART_BYTES (1 << 18)
// Copies take turns at about this many bytes, so that where they interleave, memory is swept once.
#define TURN_BYTES 2048
#define LINE_BYTES 64
#define AHEAD_BYTES 2048

// Both arrays are bytes [outer, inner, row], and each row is contiguous.
typedef struct {
  int64_t target, source;
  int64_t outer, inner, row_bytes;
  int64_t target_outer, target_inner, source_outer, source_inner;
  int64_t past_cache;
  int64_t outer_done, inner_done, rows_left;
} Copy;

typedef struct {
  const Copy *copies;
  int64_t count, parts;
  atomic_llong next_part;
} Work;

// Rows of at least `step` bytes, in moves of a fixed size. A row's last move may overlap the one before.
static inline void copy_in_steps(char *to, const char *from, const Copy *copy, int64_t rows, size_t step) {
  const size_t bytes = copy->row_bytes;
  const ptrdiff_t to_step = copy->target_inner, from_step = copy->source_inner;
  for (int64_t row = 0; row < rows; row++, to += to_step, from += from_step) {
    for (size_t at = 0; at + step < bytes; at += step) memcpy(to + at, from + at, step);
    memcpy(to + bytes - step, from + bytes - step, step);
  }
}

// Writes straight to memory, which spares reading the target first. Returns 0 unless rows fill whole lines.
static int copy_past_cache(char *to, const char *from, const Copy *copy, int64_t rows) {
#ifdef __SSE2__
  const size_t bytes = copy->row_bytes;
  const ptrdiff_t to_step = copy->target_inner, from_step = copy->source_inner;
  if (((uintptr_t)to | to_step | bytes) % LINE_BYTES) return 0;
  for (int64_t row = 0; row < rows; row++, to += to_step, from += from_step)
    for (size_t line = 0; line < bytes; line += LINE_BYTES) {
      __builtin_prefetch(from + line + AHEAD_BYTES);
      for (size_t at = line; at < line + LINE_BYTES; at += 16)
        _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
    }
  return 1;
#else
  return 0;
#endif
}

// Goes on for at most `rows` rows.
static void advance(Copy *copy, int64_t rows) {
  if (rows > copy->rows_left) rows = copy->rows_left;
  copy->rows_left -= rows;
  while (rows > 0) {
    const int64_t outer = copy->outer_done, inner = copy->inner_done;
    const int64_t count = rows < copy->inner - inner ? rows : copy->inner - inner;
    char *to = (char *)(intptr_t)(copy->target + outer * copy->target_outer + inner * copy->target_inner);
    const char *from = (char *)(intptr_t)(copy->source + outer * copy->source_outer + inner * copy->source_inner);
    if (copy->past_cache && copy_past_cache(to, from, copy, count)) {
      // That has copied them.
    } else if (copy->row_bytes > 512) {
      for (int64_t row = 0; row < count; row++)
        memcpy(to + row * copy->target_inner, from + row * copy->source_inner, copy->row_bytes);
    } else if (copy->row_bytes >= 64) {
      copy_in_steps(to, from, copy, count, 64);
    } else if (copy->row_bytes >= 16) {
      copy_in_steps(to, from, copy, count, 16);
    } else if (copy->row_bytes >= 4) {
      copy_in_steps(to, from, copy, count, 4);
    } else {
      copy_in_steps(to, from, copy, count, 1);
    }
    rows -= count;
    copy->inner_done += count;
    if (copy->inner_done == copy->inner) copy->inner_done = 0, copy->outer_done++;
  }
}

// The same share of each copy's rows.
static void copy_part(const Work *work, int64_t part) {
  const int64_t count = work->count;
  Copy copies[count];
  int64_t bytes_of_rows = 0;
  for (int64_t index = 0; index < count; index++) {
    Copy *copy = copies + index;
    *copy = work->copies[index];
    const int64_t rows = copy->outer * copy->inner, first = rows * part / work->parts;
    copy->outer_done = first / copy->inner, copy->inner_done = first % copy->inner;
    copy->rows_left = rows * (part + 1) / work->parts - first;
    bytes_of_rows += copy->row_bytes;
  }
  const int64_t rows = TURN_BYTES / bytes_of_rows + 1;
  for (int unfinished = 1; unfinished;) {
    unfinished = 0;
    for (Copy *copy = copies; copy < copies + count; copy++) {
      advance(copy, rows);
      unfinished |= copy->rows_left > 0;
    }
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

static void copy_parts(void *context, ptrdiff_t seat) {
  Work *work = context;
  for (int64_t part; (part = atomic_fetch_add(&work->next_part, 1)) < work->parts;) copy_part(work, part);
}

void xengine_copy_rows(const Copy *copies, int64_t count, int64_t threads) {
  int64_t bytes = 0;
  for (const Copy *copy = copies; copy < copies + count; copy++) bytes += copy->outer * copy->inner * copy->row_bytes;
  Work work = {copies, count, bytes / PART_BYTES + 1, 0};
  share_work(copy_parts, &work, threads < work.parts ? threads : work.parts);
}
