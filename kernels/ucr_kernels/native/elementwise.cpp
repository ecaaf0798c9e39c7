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
