// Products with packed weights.
//
// A matrix is stored in panels of WIDTH outputs, each [depth, WIDTH], so that a product reads it as one
// stream. An output is one sum in the order of its inputs, whatever the number of rows or threads.
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include <memory>

#include "simd.h"

namespace {

enum Format : i64 { FLOAT32, BFLOAT16, INT8 };

constexpr int GROUP = 64;  // int8 inputs that share a scale, so that an outlier blurs only its neighbours
constexpr i64 ROWS = 12 * HEIGHT;  // of a task, so that they stay in the cache beside a panel

struct Matrix {  // `linear.py` fills it
  char* panels;
  float* scales;      // INT8: of each output
  const float* bias;  // or null; padded to whole panels
  i64 outputs, depth, panel_bytes;
  Format format;
  i64 swiglu;  // then a panel is half gates and half values
};

#if defined(__AVX512VNNI__) || !defined(__AVX2__)
constexpr float INPUT_LIMIT = 127;
#else
constexpr float INPUT_LIMIT = 63;  // two products must fit 16 bits
#endif

// Adds to each lane the dot product of its four unsigned weights with four signed inputs.
INLINE ivec dot4(ivec sums, ivec weights, int32_t inputs) {
#if defined(__AVX512VNNI__)
  return (ivec)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, _mm512_set1_epi32(inputs));
#elif defined(__AVX512BW__)
  __m512i pairs = _mm512_maddubs_epi16((__m512i)weights, _mm512_set1_epi32(inputs));
  return sums + (ivec)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
#elif defined(__AVX2__) && !defined(__AVX512F__)
  __m256i pairs = _mm256_maddubs_epi16((__m256i)weights, _mm256_set1_epi32(inputs));
  return sums + (ivec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
#else
  for (int shift = 0; shift < 32; shift += 8) sums += (weights >> shift & 255) * int8_t(inputs >> shift);
  return sums;
#endif
}

struct Group {
  int8_t inputs[GROUP];
  float scale;
  int32_t offset;  // undoes the 128 that makes the weights unsigned
};

void quantise(const float* x, i64 depth, Group* groups) {
  typedef int8_t bytes __attribute__((vector_size(LANES)));
  for (i64 at = 0; at < depth; at += GROUP, groups++) {
    vec values[GROUP / LANES] = {}, largest = splat(1e-30f), sum = {};
    if (depth - at >= GROUP)
      std::memcpy(values, x + at, sizeof values);
    else
      std::memcpy(values, x + at, (depth - at) * sizeof(float));
    for (vec value : values) largest = max(largest, max(value, -value));
    groups->scale = max_of(largest) / INPUT_LIMIT;
    for (int i = 0; i < GROUP / LANES; i++) {
      vec rounded = values[i] * (1 / groups->scale) + 0x1.8p23f - 0x1.8p23f;
      store(groups->inputs + i * LANES,
            __builtin_convertvector(__builtin_convertvector(rounded, ivec), bytes));
      sum += rounded;
    }
    groups->scale += 0 * sum_of(sum);  // so that NaN does not turn into a number
    groups->offset = -128 * int32_t(sum_of(sum));
  }
}

template <int M>
INLINE void multiply(vec (&sums)[M][VECTORS], const Matrix& w, i64 panel, const Group* x) {
  const char* weights = w.panels + panel * w.panel_bytes;
  const i64 groups = ceil_div(w.depth, GROUP);
  for (i64 g = 0; g < groups; g++) {
    ivec tile[M][VECTORS];
    UNROLLED_FOR (int m = 0; m < M; m++) {
      UNROLLED_FOR (int n = 0; n < VECTORS; n++) tile[m][n] = ivec{} + x[m * groups + g].offset;
    }
#pragma GCC unroll 1
    for (int k = 0; k < GROUP; k += 4, weights += 4 * WIDTH) {
      ivec row[VECTORS];
      UNROLLED_FOR (int n = 0; n < VECTORS; n++) row[n] = load<ivec>(weights + n * sizeof(ivec));
      UNROLLED_FOR (int m = 0; m < M; m++) {
        int32_t inputs = load<int32_t>(x[m * groups + g].inputs + k);
        UNROLLED_FOR (int n = 0; n < VECTORS; n++) tile[m][n] = dot4(tile[m][n], row[n], inputs);
      }
    }
    UNROLLED_FOR (int m = 0; m < M; m++) {
      UNROLLED_FOR (int n = 0; n < VECTORS; n++)
        sums[m][n] += __builtin_convertvector(tile[m][n], vec) * x[m * groups + g].scale;
    }
  }
  UNROLLED_FOR (int m = 0; m < M; m++) {
    UNROLLED_FOR (int n = 0; n < VECTORS; n++) sums[m][n] *= load(w.scales + panel * WIDTH + n * LANES);
  }
}

template <int M>
INLINE void multiply(vec (&sums)[M][VECTORS], const Matrix& w, i64 panel, const float* x) {
  const vec* weights = (const vec*)(w.panels + panel * w.panel_bytes);
  const i64 depth = w.depth;
  auto input = [&](int m, i64 k) { return x[m * depth + k]; };
  if (w.format == FLOAT32)
    return outer_products(sums, depth, input, [&](i64 k, int n) { return weights[k * VECTORS + n]; });
  // A bfloat16 is the upper half of a float32, and a lane holds those of two vectors.
  outer_products(sums, depth, input, [&](i64 k, int n) {
    ivec pairs = (ivec)weights[k * (VECTORS / 2) + n / 2];
    return (vec)(n % 2 ? pairs & ~0xffff : pairs << 16);
  });
}

// One row of one panel, from its sums to `out`.
INLINE void finish(vec* sums, const Matrix& w, i64 panel, float* out) {
  for (int n = 0; w.bias && n < VECTORS; n++) sums[n] += load(w.bias + panel * WIDTH + n * LANES);
  for (int n = 0; w.swiglu && n < VECTORS / 2; n++) sums[n] *= sigmoid(sums[n]) * sums[n + VECTORS / 2];
  i64 width = WIDTH >> w.swiglu, at = panel * width, end = std::min(at + width, w.outputs);
  for (; at + LANES <= end; at += LANES, sums++) store(out + at, *sums);
  for (int lane = 0; at < end; at++, lane++) out[at] = (*sums)[lane];
}

template <int M, class Input>
__attribute__((noinline)) void tile(vec (*result)[VECTORS], const Matrix& w, i64 panel, const Input* x) {
  vec sums[M][VECTORS] = {};
  multiply(sums, w, panel, x);
  UNROLLED_FOR (int m = 0; m < M; m++) {
    UNROLLED_FOR (int n = 0; n < VECTORS; n++) result[m][n] = sums[m][n];
  }
}

}  // namespace

extern "C" i64 panel_width() { return WIDTH; }

extern "C" i64 is_bfloat16(const uint32_t* weights, i64 count) {
  uint32_t bits = 0;
  for (i64 i = 0; i < count; i++) bits |= weights[i];
  return !(bits & 0xffff);
}

// `rows` points to the weights [depth] of each output, in whole panels.
extern "C" void pack(const Matrix& w, const float* const* rows, i64 panels, i64 threads) {
#pragma omp parallel for num_threads(threads) if (panels * WIDTH * w.depth > THREADED)
  for (i64 panel = 0; panel < panels; panel++) {
    char* to = w.panels + panel * w.panel_bytes;
    const float* const* from = rows + panel * WIDTH;
    if (w.format == INT8) {
      std::memset(to, 128, w.panel_bytes);
      for (int j = 0; j < WIDTH; j++) {
        float largest = 1e-30f, sum = 0;
#pragma omp simd reduction(max : largest) reduction(+ : sum)
        for (i64 k = 0; k < w.depth; k++)
          largest = std::max(largest, std::abs(from[j][k])), sum += from[j][k];
        w.scales[panel * WIDTH + j] = largest / 127 + 0 * sum;  // NaN is kept here too
        for (i64 k = 0; k < w.depth; k++)
          to[(k / 4 * WIDTH + j) * 4 + k % 4] = int(from[j][k] * (127 / largest) + 128.5f);
      }
      continue;
    }
    for (i64 start = 0; start < w.depth; start += 64)  // in squares, which stay in the cache
      for (int j = 0; j < WIDTH; j++)
        for (i64 k = start; k < std::min(start + 64, w.depth); k++) {
          int n = j / LANES, place = (n / 2 * LANES + j % LANES) * 2 + n % 2;
          if (w.format == FLOAT32)
            store(to + 4 * (k * WIDTH + j), from[j][k]);
          else
            store(to + 2 * (k * WIDTH + place), uint16_t(load<uint32_t>(from[j] + k) >> 16));
        }
  }
}

// x [rows, depth] -> out [rows, outputs]
extern "C" void linear(const Matrix& w, const float* x, i64 rows, float* out, i64 threads) {
  const i64 depth = w.depth, groups = ceil_div(depth, GROUP), width = WIDTH >> w.swiglu;
  const i64 panels = ceil_div(w.outputs, width);
  std::unique_ptr<Group[]> quantised(w.format == INT8 ? new Group[rows * groups] : nullptr);
#pragma omp parallel num_threads(threads) if (rows * panels * WIDTH * depth > THREADED)
  {
    if (quantised) {
#pragma omp for
      for (i64 row = 0; row < rows; row++) quantise(x + row * depth, depth, &quantised[row * groups]);
    }
#pragma omp for collapse(2) schedule(guided) nowait
    for (i64 first = 0; first < rows; first += ROWS)
      for (i64 panel = 0; panel < panels; panel++)
        for (i64 row = first, end = std::min(first + ROWS, rows), height; row < end; row += height) {
          height =
              ceil_div(end - row, ceil_div(end - row, HEIGHT));  // even tiles: a low one waits for its sums
          for (i64 m = row; m < row + height; m++) prefetch(out + m * w.outputs + panel * width, width);
          vec sums[HEIGHT][VECTORS];
          with_count<HEIGHT>(height, [&](auto m) {
            if (quantised)
              tile<m()>(sums, w, panel, &quantised[row * groups]);
            else
              tile<m()>(sums, w, panel, x + row * depth);
          });
          for (i64 m = 0; m < height; m++) finish(sums[m], w, panel, out + (row + m) * w.outputs);
        }
  }
}
