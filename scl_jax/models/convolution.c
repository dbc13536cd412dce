// 3x3 stride-2 convolutions for CPUs, forward and backward. native_encoder.py explains why.
//
// Maps are (row, column, channel). Each call takes the 16 panels of one problem, one at a
// time, so that a panel's activations never leave the core's cache.

#include <stdint.h>
#include <string.h>

enum { PANELS = 16, WIDE = 16, PATCH = 10 };
#ifdef __AVX__
enum { LANES = 8, TALL = 6 };  // A tile of TALL x WIDE sums fills the vector registers.
#else
enum { LANES = 4, TALL = 5 };
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define FOR(i, n) for (int i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 8") FOR(i, n)
#define INLINE static inline __attribute__((always_inline))

typedef struct { const float *at; int row, column; } Matrix;  // With its two strides.

INLINE void tile(int rows, int k, Matrix a, const float *b, int b_row, float *c, int c_row) {
  Vector sums[TALL][WIDE / LANES];
  UNROLLED(i, rows) UNROLLED(j, WIDE / LANES) sums[i][j] = (Vector){0};
  FOR(p, k) {
    const Vector *line = (const Vector *)(b + p * b_row);
    UNROLLED(i, rows) UNROLLED(j, WIDE / LANES)
      sums[i][j] += a.at[i * a.row + p * a.column] * line[j];
  }
  UNROLLED(i, rows) UNROLLED(j, WIDE / LANES) ((Vector *)(c + i * c_row))[j] += sums[i][j];
}

// c (m x n) += a (m x k) b (k x n), where n is a multiple of WIDE. Rows of c may overlap.
static void multiply(int m, int n, int k, Matrix a, const float *b, int b_row, float *c, int c_row) {
  for (int i = 0, rows; i < m; i += rows) {
    rows = m - i >= TALL && m - i != 8 ? TALL : m - i >= 4 ? 4 : 1;
    Matrix top = {a.at + i * a.row, a.row, a.column};
    for (int j = 0; j < n; j += WIDE) {
      float *corner = c + i * c_row + j;
      if (rows == TALL) tile(TALL, k, top, b + j, b_row, corner, c_row);
      else if (rows == 4) tile(4, k, top, b + j, b_row, corner, c_row);
      else tile(1, k, top, b + j, b_row, corner, c_row);
    }
  }
}

// One row of the first layer's patches: nine taps of ink and a one, over 256, WIDE apart.
static void ink_patches(const uint8_t *pixels, int side, int row, float *patches) {
  float ink[3][side + 3];
  FOR(i, 3) {
    int r = 2 * row + i - 1;
    FOR(c, side + 3) ink[i][c] = 255 / 256.f;
    if (r >= 0 && r < side) FOR(c, side) ink[i][c + 1] = (255 - pixels[r * side + c]) / 256.f;
  }
  FOR(c, (side + 1) / 2) {
    UNROLLED(i, 3) memcpy(patches + c * WIDE + 3 * i, &ink[i][2 * c], 4 * sizeof(float));
    patches[c * WIDE + 9] = 1 / 256.f;
  }
}

// Adds the outer products of all patches to moments (PATCH x WIDE).
void patch_moments(int side, const uint8_t *pixels, float *moments) {
  int half = (side + 1) / 2;
  float patches[half * WIDE];
  memset(patches, 0, sizeof patches);
  FOR(panel, PANELS) {
    float own[PATCH * WIDE] = {0};
    FOR(row, half) {
      ink_patches(pixels + panel * side * side, side, row, patches);
      multiply(PATCH, WIDE, half, (Matrix){patches, 1, WIDE}, patches, WIDE, own, WIDE);
    }
    FOR(i, PATCH * WIDE) moments[i] += own[i];
  }
}

// A stage activates its stored input, and convolves that. The first stage's input is pixels,
// and its `weights` are the folded first layer. For the others they are a gain and a shift.
typedef struct {
  int pixel_side;  // 0 after the first stage.
  int side, inputs, outputs;
  const void *stored;
  const float *weights, *kernel;
  float *active, *of_active;  // Room for one padded map each, zeroed.
} Stage;

static void activate(const Stage *s, int panel) {
  int side = s->side, n = s->inputs, line = side * n, pixels = s->pixel_side;
  float patches[side * WIDE];
  FOR(row, side) {
    float *restrict a = s->active + ((row + 1) * (side + 2) + 1) * n;
    if (pixels) {
      ink_patches((const uint8_t *)s->stored + panel * pixels * pixels, pixels, row, patches);
      memset(a, 0, line * sizeof(float));
      multiply(side, n, PATCH, (Matrix){patches, WIDE, 1}, s->weights, n, a, n);
    } else {
      const float *x = (const float *)s->stored + (panel * side + row) * line, *w = s->weights;
      FOR(c, side) FOR(i, n) a[c * n + i] = x[c * n + i] * w[i] + w[n + i];
    }
    FOR(i, line) a[i] = a[i] < 0 ? 0 : a[i];  // A NaN stays one.
  }
}

// Adds the convolution to y, and the sums of y and of its square to sums (2 x outputs).
void forward(const Stage *s, float *y, float *sums) {
  int n = s->inputs, m = s->outputs, half = (s->side + 1) / 2, line = (s->side + 2) * n;
  FOR(panel, PANELS) {
    activate(s, panel);
    float own[2 * m];
    memset(own, 0, sizeof own);
    FOR(row, half) {
      float *out = y + (panel * half + row) * half * m, part[2 * m];
      FOR(i, 3) {  // Three neighbouring pixels are contiguous, so patches need no copying.
        Matrix patches = {s->active + (2 * row + i) * line, 2 * n, 1};
        multiply(half, m, 3 * n, patches, s->kernel + i * 3 * n * m, m, out, m);
      }
      memset(part, 0, sizeof part);
      FOR(c, half) FOR(j, m) part[j] += out[c * m + j];
      FOR(c, half) FOR(j, m) part[m + j] += out[c * m + j] * out[c * m + j];
      FOR(j, 2 * m) own[j] += part[j];
    }
    FOR(j, 2 * m) sums[j] += own[j];
  }
}

static void activate_backward(const Stage *s, int panel, float *of_stored, float *restrict of_weights) {
  int side = s->side, n = s->inputs, line = side * n, pixels = s->pixel_side;
  float patches[side * WIDE];
  FOR(row, side) {
    int start = ((row + 1) * (side + 2) + 1) * n, offset = (panel * side + row) * line;
    float *restrict g = s->of_active + start;
    FOR(i, line) g[i] = s->active[start + i] > 0 ? g[i] : 0;
    if (pixels) {
      ink_patches((const uint8_t *)s->stored + panel * pixels * pixels, pixels, row, patches);
      multiply(PATCH, n, side, (Matrix){patches, 1, WIDE}, g, n, of_weights, n);
    } else {
      const float *x = (const float *)s->stored + offset;
      FOR(c, side) FOR(i, n) of_weights[i] += g[c * n + i] * x[c * n + i];
      FOR(c, side) FOR(i, n) of_weights[n + i] += g[c * n + i];
      FOR(c, side) FOR(i, n) of_stored[offset + c * n + i] = g[c * n + i] * s->weights[i];
    }
  }
}

// From the gradients of y and of the sums, gives those of the stored input, the weights and
// the kernel. `transposed` is the kernel as (outputs x 9 inputs).
void backward(const Stage *s, const float *transposed, const float *y, const float *of_y,
              const float *of_sums, float *of_stored, float *of_weights, float *of_kernel) {
  int n = s->inputs, m = s->outputs, half = (s->side + 1) / 2, line = (s->side + 2) * n;
  float g[half * m];
  FOR(panel, PANELS) {
    activate(s, panel);
    memset(s->of_active, 0, (s->side + 2) * line * sizeof(float));
    FOR(row, half) {
      int offset = (panel * half + row) * half * m;
      FOR(c, half) FOR(j, m) {
        int k = offset + c * m + j;
        g[c * m + j] = of_y[k] + of_sums[j] + 2 * of_sums[m + j] * y[k];
      }
      FOR(i, 3) {
        int start = (2 * row + i) * line;
        Matrix patches = {s->active + start, 1, 2 * n}, gradient = {g, m, 1};
        multiply(3 * n, m, half, patches, g, m, of_kernel + i * 3 * n * m, m);
        multiply(half, 3 * n, m, gradient, transposed + i * 3 * n, 9 * n, s->of_active + start, 2 * n);
      }
    }
    activate_backward(s, panel, of_stored, of_weights);
  }
}
