// The one matrix product that the CPU kernels are made of. Its operands should fit in a cache.

#include <stdint.h>
#include <string.h>

enum { PANELS = 16, WIDE = 16 };
// A tile of sums, TALL rows of at most BROAD, fills most of the vector registers.
#if defined __AVX512F__
enum { LANES = 16, TALL = 8, BROAD = 2 * WIDE };
#elif defined __AVX__
enum { LANES = 8, TALL = 6, BROAD = WIDE };
#else
enum { LANES = 4, TALL = 5, BROAD = WIDE };
#endif
typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
#define FOR(i, n) for (int i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 16") FOR(i, n)
#define INLINE static inline __attribute__((always_inline))
#define ZERO(array, count) memset(array, 0, (count) * sizeof *(array))

typedef struct { const float *at; int row, column; } Matrix;  // With its two strides.
typedef enum { SET, ADD } Mode;

INLINE float relu(float x) { return x < 0 ? 0 : x; }  // A NaN stays one.

INLINE void tile(Mode mode, int rows, int vectors, int n, int k, Matrix a, const float *b, float *c) {
  Vector sums[TALL][BROAD / LANES];
  UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] = (Vector){0};
  FOR(p, k) {
    const Vector *line = (const Vector *)(b + p * n);
    UNROLLED(i, rows) UNROLLED(j, vectors) sums[i][j] += a.at[i * a.row + p * a.column] * line[j];
  }
  UNROLLED(i, rows) UNROLLED(j, vectors) {
    Vector *out = (Vector *)(c + i * n) + j;
    if (mode == ADD) *out += sums[i][j];
    else *out = sums[i][j];
  }
}

INLINE void strip(Mode mode, int rows, int n, int k, Matrix a, const float *b, float *c) {
  int j = 0;
  for (; j + BROAD <= n; j += BROAD) tile(mode, rows, BROAD / LANES, n, k, a, b + j, c + j);
  if (j < n) tile(mode, rows, WIDE / LANES, n, k, a, b + j, c + j);
}

// Sets c (m x n) to a (m x k) b (k x n), or adds that. n is a multiple of WIDE.
INLINE void multiply(Mode mode, int m, int n, int k, Matrix a, const float *b, float *c) {
  for (int i = 0, rows; i < m; i += rows) {
    int left = m - i;
    rows = left >= TALL && (left != 8 || TALL == 8) ? TALL : left >= 4 ? 4 : 1;
    Matrix top = {a.at + i * a.row, a.row, a.column};
    if (rows == TALL) strip(mode, TALL, n, k, top, b, c + i * n);
    else if (rows == 4) strip(mode, 4, n, k, top, b, c + i * n);
    else strip(mode, 1, n, k, top, b, c + i * n);
  }
}

// n is a multiple of LANES.
INLINE float dot(int n, const float *a, const float *b) {
  typedef float Four __attribute__((vector_size(16)));
  union { Vector whole; Four parts[LANES / 4]; } sums = {{0}};
  FOR(i, n / LANES) sums.whole += ((const Vector *)a)[i] * ((const Vector *)b)[i];
  Four four = sums.parts[0];
  FOR(i, LANES / 4 - 1) four += sums.parts[i + 1];
  return (four[0] + four[2]) + (four[1] + four[3]);
}

// Sets b to the transpose of a (m x n), in strips. m is a multiple of WIDE.
INLINE void transpose(int m, int n, const float *a, float *restrict b) {
  for (int top = 0; top < m; top += WIDE) FOR(j, n) FOR(i, WIDE) b[j * m + top + i] = a[(top + i) * n + j];
}
