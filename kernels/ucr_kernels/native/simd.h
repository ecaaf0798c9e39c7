// Vectors of this CPU's width, and the two inner loops from which every kernel is built.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#define INLINE inline __attribute__((always_inline))
#define UNROLLED_FOR _Pragma("GCC unroll 16") for

using i64 = int64_t;

// A tile of HEIGHT x VECTORS sums fills the registers.
#if defined(__AVX512F__)
constexpr int LANES = 16, VECTORS = 4;
#elif defined(__AVX2__)
constexpr int LANES = 8, VECTORS = 2;
#else
constexpr int LANES = 4, VECTORS = 2;
#endif
constexpr int HEIGHT = 6, WIDTH = LANES * VECTORS;
constexpr float LOG2_E = 1.44269504089f;
constexpr i64 THREADED = 1 << 17;  // multiplications, below which a second thread gains nothing

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));

template <class V = vec>
INLINE V load(const void* from) {
  V x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
INLINE void store(void* to, V x) {
  std::memcpy(to, &x, sizeof x);
}

INLINE vec splat(float x) { return x - vec{}; }
INLINE vec max(vec a, vec b) { return a > b ? a : b; }
INLINE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// Asks for so many floats ahead of their use. The CPU's own guess stops at each page of memory.
INLINE void prefetch(const float* from, i64 count) {
  for (i64 at = 0; at < count; at += 16) __builtin_prefetch(from + at, 0, 2);
}

// Folds the lanes by halves.
template <class V, class Fold>
INLINE float reduce(V x, Fold fold) {
  if constexpr (sizeof x == 8) {
    return fold(x[0], x[1]);
  } else {
    typedef float half __attribute__((vector_size(sizeof x / 2)));
    half parts[2];
    std::memcpy(parts, &x, sizeof x);
    return reduce(fold(parts[0], parts[1]), fold);
  }
}

INLINE float sum_of(vec x) {
  return reduce(x, [](auto a, auto b) { return a + b; });
}
INLINE float max_of(vec x) {
  return reduce(x, [](auto a, auto b) { return a > b ? a : b; });
}

// To 2e-7, for x < 128. Below 2^-100 it is 0, since subnormal products are slow on some CPUs.
INLINE vec exp2(vec x) {
  constexpr float ROUND = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
  vec shifted = x + ROUND, f = x - (shifted - ROUND), series = splat(1.5403530e-4f);
  for (float term : {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f, 0.69314718f, 1.0f})
    series = series * f + term;
  return x < -100.0f ? vec{} : series * (vec)(((ivec)shifted + 127) << 23);
}

INLINE vec sigmoid(vec x) { return 1.0f / (1.0f + exp2(max(x, splat(-60.0f)) * -LOG2_E)); }

// Calls f with min(count, MOST) as a constant, so that its loops unroll and its sums stay in registers.
template <int MOST, class F>
INLINE void with_count(i64 count, F f) {
  if constexpr (MOST > 1)
    if (count < MOST) return with_count<MOST - 1>(count, f);
  f(std::integral_constant<int, MOST>{});
}

// sums[m][n] += the sum over k of the scalar a(m, k) times the vector b(k, n).
template <int M, int N, class A, class B>
INLINE void outer_products(vec (&sums)[M][N], i64 depth, A a, B b) {
#pragma GCC unroll 2
  for (i64 k = 0; k < depth; k++) {
    vec row[N];
    UNROLLED_FOR (int n = 0; n < N; n++) row[n] = b(k, n);
    UNROLLED_FOR (int m = 0; m < M; m++) {
      float scalar = a(m, k);
      UNROLLED_FOR (int n = 0; n < N; n++) sums[m][n] += scalar * row[n];
    }
  }
}

// Gives put(m, n, x) the dot product of the rows a(m) and b(n). It suits few rows, and needs no packing.
template <int M, int N, class A, class B, class Put>
INLINE void inner_products(i64 depth, A a, B b, Put put) {
  vec sums[M][N] = {};
  i64 whole = depth - depth % LANES;
  for (i64 k = 0; k < whole; k += LANES) {
    UNROLLED_FOR (int m = 0; m < M; m++) {
      UNROLLED_FOR (int n = 0; n < N; n++) sums[m][n] += load(a(m) + k) * load(b(n) + k);
    }
  }
  float results[M][N];
  UNROLLED_FOR (int m = 0; m < M; m++) {
    UNROLLED_FOR (int n = 0; n < N; n++) results[m][n] = sum_of(sums[m][n]);
  }
  for (i64 k = whole; k < depth; k++)
    for (int m = 0; m < M; m++)
      for (int n = 0; n < N; n++) results[m][n] += a(m)[k] * b(n)[k];
  UNROLLED_FOR (int m = 0; m < M; m++) {
    UNROLLED_FOR (int n = 0; n < N; n++) put(m, n, results[m][n]);
  }
}
