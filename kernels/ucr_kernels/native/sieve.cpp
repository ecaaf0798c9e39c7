// The token sieve without gradients: each query's best blocks, and their centred log prior under 1.5-entmax.
#include "simd.h"

// queries [T, D] and summaries [B, D] -> index and bias [T, K]. A query's candidates are [first, end).
extern "C" void sieve(const float* queries, const float* summaries, const i64* first, const i64* end,
                      i64* index, float* bias, i64 tokens, i64 width, i64 shortlist, i64 top_k, float floor,
                      i64 threads) {
#pragma omp parallel num_threads(threads) if (tokens > 64)
  {
    std::vector<std::pair<float, i64>> best;  // the negated score and the block, ascending
    std::vector<double> z(shortlist);
#pragma omp for schedule(dynamic, 16)
    for (i64 token = 0; token < tokens; token++) {
      best.clear();
      auto offer = [&](std::pair<float, i64> candidate) {
        if (i64(best.size()) == shortlist) {
          if (!(candidate < best.back())) return;
          best.pop_back();
        }
        best.insert(std::upper_bound(best.begin(), best.end(), candidate), candidate);
      };
      for (i64 block = first[token]; block < end[token]; block += 4)
        with_count<4>(end[token] - block, [&](auto count) {
          inner_products<1, count()>(
              width, [&](int) { return queries + token * width; },
              [&](int n) { return summaries + (block + n) * width; },
              [&](int, int n, float score) { offer({-score, block + n}); });
        });

      // The threshold makes the squares of z - threshold sum to 1 over the longest prefix that lies above it.
      double sum = 0, squares = 0, threshold = 0;
      for (size_t i = 0; i < best.size(); i++) z[i] = (best[0].first - best[i].first) / 2.0;
      for (size_t i = 0; i < best.size() && (i == 0 || z[i] > threshold); i++) {
        sum += z[i], squares += z[i] * z[i];
        double mean = sum / (i + 1);
        threshold = mean - std::sqrt(std::max((1 - squares) / (i + 1) + mean * mean, 0.0));
      }

      const i64 chosen = std::min<i64>(best.size(), top_k), at = token * top_k;
      float mean = 0;
      for (i64 i = 0; i < chosen; i++) {
        float root = std::max(z[i] - threshold, 0.0);
        mean += (bias[at + i] = std::log(std::max(root * root, floor))) / chosen;
      }
      for (i64 i = 0; i < top_k; i++) {
        index[at + i] = i < chosen ? best[i].second : -1;
        bias[at + i] = i < chosen ? bias[at + i] - mean : 0;
      }
    }
  }
}
