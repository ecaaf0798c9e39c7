// The routed experts of an MoE layer for a few tokens. Each chosen expert's weights are read once, in place:
// they are most of a model, so a packed copy would double its memory.
#include "simd.h"

namespace {

constexpr i64 SLICE = 128;  // outputs of a task

// out(i)[j] = the dot product of x(i) and row j of the weights, for i < count and j in [first, end).
template <class X, class Out>
void project(const float* weights, i64 depth, i64 first, i64 end, i64 count, X x, Out out) {
  const i64 quarter =
      ceil_div(end - first, 4);  // four long streams of memory are faster than many short ones
  for (i64 j = first; j < first + quarter; j++)
    for (i64 i = 0; i < count; i += VECTORS)
      with_count<VECTORS>(count - i, [&](auto height) {
        auto row = [&](int n) { return std::min(j + n * quarter, end - 1); };
        inner_products<height(), 4>(
            depth, [&](int m) { return x(i + m); }, [&](int n) { return weights + row(n) * depth; },
            [&](int m, int n, float value) { out(i + m)[row(n)] = value; });
      });
}

}  // namespace

// out [T, C] = the sum over each token's `chosen` [T, K] experts, times their `shares` [T, K].
// gate_up is [E, 2 * size, C], and down [E, C, size].
extern "C" void experts(const i64* chosen, const float* x, const float* shares, const float* gate_up,
                        const float* down, float* out, i64 tokens, i64 top_k, i64 experts, i64 width,
                        i64 size, i64 threads) {
  const i64 pairs = tokens * top_k, pitch = 2 * size + LANES;
  std::vector<std::vector<i64>> pairs_of(experts);
  for (i64 pair = 0; pair < pairs; pair++) pairs_of[chosen[pair]].push_back(pair);
  std::vector<float> inner(pairs * pitch), results(pairs * width);
#pragma omp parallel num_threads(threads) if (pairs * width * size > THREADED)
  {
    auto for_all = [&](const float* weights, i64 outputs, i64 depth, auto from, auto to) {
#pragma omp for collapse(2) schedule(dynamic, 2)
      for (i64 expert = 0; expert < experts; expert++)
        for (i64 first = 0; first < outputs; first += SLICE) {
          const std::vector<i64>& own = pairs_of[expert];
          if (own.empty()) continue;
          project(
              weights + expert * outputs * depth, depth, first, std::min(first + SLICE, outputs), own.size(),
              [&](i64 i) { return from(own[i]); }, [&](i64 i) { return to(own[i]); });
        }
    };
    auto inner_of = [&](i64 pair) { return &inner[pair * pitch]; };
    for_all(gate_up, 2 * size, width, [&](i64 pair) { return x + pair / top_k * width; }, inner_of);
#pragma omp for
    for (i64 pair = 0; pair < pairs; pair++)
      for (i64 j = 0; j < size; j += LANES) {
        vec gate = load(inner_of(pair) + j);
        store(inner_of(pair) + j, gate * sigmoid(gate) * load(inner_of(pair) + size + j));
      }
    for_all(down, width, size, inner_of, [&](i64 pair) { return &results[pair * width]; });
  }
  std::fill_n(out, tokens * width, 0);
  for (i64 pair = 0; pair < pairs; pair++)
    for (i64 c = 0; c < width; c++) out[pair / top_k * width + c] += shares[pair] * results[pair * width + c];
}
