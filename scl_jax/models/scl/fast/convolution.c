// 3x3 stride-2 convolutions for CPUs, forward and backward. native_encoder.py explains them.
//
// Each call takes the 16 panels of one problem. A layer's output is a table with a row for
// each distinct patch, and a map that gives the row of each position.

#include "matrices.h"

enum { TAPS = 9, INK_PATCH = TAPS + 1, CHUNK = 48, PADDING = -1 };
#define CHUNKS(start, rows, count) \
  for (int start = 0, rows; (rows = (count) - start < CHUNK ? (count) - start : CHUNK) > 0; start += rows)

// Copies a row of a panel's pixels or of its map, with the padding on both sides.
INLINE void read_line(int is_pixels, int side, const void *grid, int panel, int row, int *restrict line) {
  int start = (panel * side + row) * side, padding = is_pixels ? 0 : PADDING;
  line[0] = line[side + 1] = padding;
  if (row < 0 || row >= side) FOR(c, side) line[c + 1] = padding;
  else if (is_pixels) FOR(c, side) line[c + 1] = ((const uint8_t *)grid)[start + c];
  else FOR(c, side) line[c + 1] = ((const int *)grid)[start + c];
}

// Returns the row of `taps` that equals `patch`, after appending it if there is none.
// `slots` is a hash table of rows plus one.
INLINE int look_up(const int patch[TAPS], int *count, int *taps, int slot_count, int *slots) {
  uint64_t hash = 0;
  UNROLLED(i, 3) {
    uint64_t line = patch[3 * i] + ((uint64_t)patch[3 * i + 1] << 21) + ((uint64_t)patch[3 * i + 2] << 42);
    hash = (hash ^ (hash >> 29) ^ line) * 0x9E3779B97F4A7C15u;
  }
  int slot = ((hash >> 32) * slot_count) >> 32;
  for (; slots[slot]; slot = slot + 1 < slot_count ? slot + 1 : 0) {
    int row = slots[slot] - 1, differences = 0;
    UNROLLED(i, TAPS) differences |= taps[row * TAPS + i] ^ patch[i];
    if (!differences) return row;
  }
  UNROLLED(i, TAPS) taps[*count * TAPS + i] = patch[i];
  slots[slot] = ++*count;
  return *count - 1;
}

// Lists the distinct patches of `grid`: their count, their nine taps, and how often each is used.
void find_patches(int is_pixels, int side, int slot_count, const void *grid, int *count, int *taps,
                  int *uses, int *map, int *slots) {
  int half = (side + 1) / 2, found = 0, lines[3][side + 2], changes[side + 2];
  ZERO(slots, slot_count);
  FOR(panel, PANELS) FOR(row, half) {
    FOR(i, 3) read_line(is_pixels, side, grid, panel, 2 * row + i - 1, lines[i]);
    // Most patches equal the one to their left, which is quicker to see than to look up.
    changes[0] = changes[1] = 1;
    FOR(c, side) changes[c + 2] = (lines[0][c] ^ lines[0][c + 2]) | (lines[1][c] ^ lines[1][c + 2]) |
                                  (lines[2][c] ^ lines[2][c + 2]);
    int current = 0;
    FOR(c, half) {
      if (changes[2 * c] | changes[2 * c + 1] | changes[2 * c + 2]) {
        int patch[TAPS], before = found;
        UNROLLED(i, TAPS) patch[i] = lines[i / 3][2 * c + i % 3];
        current = look_up(patch, &found, taps, slot_count, slots);
        if (found > before) uses[current] = 0;
      }
      uses[current]++;
      *map++ = current;
    }
  }
  *count = found;
}

// The first layer's inputs: nine taps of ink and a one, over 256, in rows that are WIDE apart.
INLINE void ink_patches(int rows, const int *taps, float *patches) {
  FOR(r, rows) {
    FOR(i, TAPS) patches[r * WIDE + i] = (255 - taps[r * TAPS + i]) / 256.f;
    patches[r * WIDE + TAPS] = 1 / 256.f;
  }
}

// Sums the outer products of all the first layer's inputs, into INK_PATCH x WIDE.
void patch_moments(const int *count, const int *taps, const int *uses, float *moments) {
  float patches[CHUNK * WIDE] = {0}, weighted[CHUNK * WIDE];
  double total[INK_PATCH * WIDE] = {0};
  CHUNKS(start, rows, *count) {
    ink_patches(rows, taps + start * TAPS, patches);
    FOR(r, rows) FOR(i, WIDE) weighted[r * WIDE + i] = uses[start + r] * patches[r * WIDE + i];
    multiply(SET, INK_PATCH, WIDE, rows, (Matrix){patches, 1, WIDE}, weighted, moments);
    FOR(i, INK_PATCH * WIDE) total[i] += moments[i];
  }
  FOR(i, INK_PATCH * WIDE) moments[i] = total[i];
}

// A stage activates the table that it is given, of n channels, and convolves that to m channels.
// The first stage is given taps of pixels, and its `weights` are the folded first layer. For
// the others they are a gain and a shift. The row before `active` is the padding's.
INLINE void activate(int is_first, int n, int count, const void *given, const float *weights,
                     float *restrict active) {
  float patches[CHUNK * WIDE];
  ZERO(active - n, n);
  CHUNKS(start, rows, count) {
    float *restrict a = active + start * n;
    if (is_first) {
      ink_patches(rows, (const int *)given + start * TAPS, patches);
      multiply(SET, rows, n, INK_PATCH, (Matrix){patches, WIDE, 1}, weights, a);
    } else {
      const float *x = (const float *)given + start * n;
      FOR(r, rows) FOR(i, n) a[r * n + i] = x[r * n + i] * weights[i] + weights[n + i];
    }
    FOR(i, rows * n) a[i] = relu(a[i]);
  }
}

INLINE void activate_backward(int is_first, int n, int count, const void *given, const float *weights,
                              const float *active, float *restrict of_active,
                              float *restrict of_given, float *restrict of_weights) {
  float patches[CHUNK * WIDE];
  ZERO(of_weights, (is_first ? INK_PATCH : 2) * n);
  CHUNKS(start, rows, count) {
    float *restrict g = of_active + start * n;
    FOR(i, rows * n) g[i] = active[start * n + i] > 0 ? g[i] : 0;
    if (is_first) {
      ink_patches(rows, (const int *)given + start * TAPS, patches);
      multiply(ADD, INK_PATCH, n, rows, (Matrix){patches, 1, WIDE}, g, of_weights);
    } else {
      const float *x = (const float *)given + start * n;
      FOR(r, rows) FOR(i, n) of_weights[i] += g[r * n + i] * x[r * n + i];
      FOR(r, rows) FOR(i, n) of_weights[n + i] += g[r * n + i];
      FOR(r, rows) FOR(i, n) of_given[(start + r) * n + i] = g[r * n + i] * weights[i];
    }
  }
}

INLINE void gather(int n, int rows, const int *taps, const float *active, float *patches) {
  FOR(t, rows * TAPS) FOR(i, n / LANES)
    ((Vector *)(patches + t * n))[i] = ((const Vector *)(active + taps[t] * n))[i];
}

INLINE void scatter(int n, int rows, const int *taps, const float *of_patches, float *of_active) {
  FOR(t, rows * TAPS) FOR(i, n / LANES)
    ((Vector *)(of_active + taps[t] * n))[i] += ((const Vector *)(of_patches + t * n))[i];
}

// Gives the table y, and the sums of y and of its square over all positions (2 x m).
INLINE void forward(int is_first, int n, int m, const float *weights, const float *kernel,
                    const int *given_count, const void *given, const int *count, const int *taps,
                    const int *uses, float *y, float *sums, float *room) {
  float *active = room + n, patches[CHUNK * TAPS * n];
  double total[2 * m];
  ZERO(total, 2 * m);
  activate(is_first, n, *given_count, given, weights, active);
  CHUNKS(start, rows, *count) {
    float *out = y + start * m;
    gather(n, rows, taps + start * TAPS, active, patches);
    multiply(SET, rows, m, TAPS * n, (Matrix){patches, TAPS * n, 1}, kernel, out);
    FOR(r, rows) FOR(j, m) {
      double weighted = (double)uses[start + r] * out[r * m + j];
      total[j] += weighted;
      total[m + j] += weighted * out[r * m + j];
    }
  }
  FOR(j, 2 * m) sums[j] = total[j];
}

// From the gradients of y and of the sums, gives those of the given table, the weights and the
// kernel. `transposed` is the kernel as m x 9 n.
INLINE void backward(int is_first, int n, int m, const float *weights, const float *transposed,
                     const float *of_sums, const int *given_count, const void *given,
                     const int *count, const int *taps, const int *uses, const float *y,
                     const float *of_y, float *of_given, float *of_weights, float *of_kernel,
                     float *room) {
  int table = (*given_count + 1) * n;
  float *active = room + n, *of_active = active + table, patches[CHUNK * TAPS * n], g[CHUNK * m];
  activate(is_first, n, *given_count, given, weights, active);
  ZERO(of_active - n, table);
  ZERO(of_kernel, TAPS * n * m);
  CHUNKS(start, rows, *count) {
    FOR(r, rows) FOR(j, m) {
      int k = (start + r) * m + j;
      g[r * m + j] = of_y[k] + uses[start + r] * (of_sums[j] + 2 * of_sums[m + j] * y[k]);
    }
    gather(n, rows, taps + start * TAPS, active, patches);
    multiply(ADD, TAPS * n, m, rows, (Matrix){patches, 1, TAPS * n}, g, of_kernel);
    multiply(SET, rows, TAPS * n, m, (Matrix){g, m, 1}, transposed, patches);
    scatter(n, rows, taps + start * TAPS, patches, of_active);
  }
  activate_backward(is_first, n, *given_count, given, weights, active, of_active, of_given, of_weights);
}

// Each stage is compiled by itself, because loops of known lengths are much faster.
#define STAGE(is_first, n, m)                                                                      \
  void forward_##n##_##m(const float *weights, const float *kernel, const int *given_count,       \
                         const void *given, const int *count, const int *taps, const int *uses,   \
                         float *y, float *sums, float *room) {                                    \
    forward(is_first, n, m, weights, kernel, given_count, given, count, taps, uses, y, sums,      \
            room);                                                                                \
  }                                                                                               \
  void backward_##n##_##m(const float *weights, const float *transposed, const float *of_sums,    \
                          const int *given_count, const void *given, const int *count,            \
                          const int *taps, const int *uses, const float *y, const float *of_y,    \
                          float *of_given, float *of_weights, float *of_kernel, float *room) {    \
    backward(is_first, n, m, weights, transposed, of_sums, given_count, given, count, taps, uses, \
             y, of_y, of_given, of_weights, of_kernel, room);                                     \
  }
STAGE(1, 16, 16)
STAGE(0, 16, 32)
STAGE(0, 32, 32)
