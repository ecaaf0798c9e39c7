// What takes PyTorch several passes over the data, or a slow tanh.
#include "simd.h"

extern "C" void rms_norm(const float* x, const float* weight, float* out, i64 rows, i64 width, float eps,
                         i64 threads) {
#pragma omp parallel for num_threads(threads) if (rows * width > THREADED)
  for (i64 at = 0; at < rows * width; at += width) {
    auto row = [&](int) { return x + at; };
    inner_products<1, 1>(width, row, row, [&](int, int, float squares) {
      float scale = 1 / std::sqrt(squares / width + eps);
      for (i64 c = 0; c < width; c++) out[at + c] = weight[c] * (x[at + c] * scale);
    });
  }
}

extern "C" void gelu_tanh(const float* x, float* out, i64 count, i64 threads) {
  auto gelu = [](vec x) { return x * sigmoid(x * (1.5957691216f + 0.0713548163f * x * x)); };
  const i64 whole = count - count % LANES;
#pragma omp parallel for num_threads(threads) if (count > THREADED)
  for (i64 at = 0; at < whole; at += LANES) store(out + at, gelu(load(x + at)));
  for (i64 at = whole; at < count; at++) out[at] = gelu(splat(x[at]))[0];
}

// Turns the channel pairs (i, i + D / 2) of x [T, heads, D], whose tokens lie `stride` apart, by [T, D].
extern "C" void rotate(const float* x, const float* cos, const float* signed_sin, float* __restrict out,
                       i64 tokens, i64 stride, i64 heads, i64 size, i64 threads) {
#pragma omp parallel for num_threads(threads) if (tokens * heads * size > THREADED)
  for (i64 token = 0; token < tokens; token++)
    for (i64 head = 0, half = size / 2; head < heads; head++) {
      const float *from = x + token * stride + head * size, *c = cos + token * size,
                  *s = signed_sin + token * size;
      float* to = out + (token * heads + head) * size;
      for (i64 i = 0; i < half; i++) {
        to[i] = from[i] * c[i] + from[i + half] * s[i];
        to[i + half] = from[i + half] * c[i + half] + from[i] * s[i + half];
      }
    }
}
