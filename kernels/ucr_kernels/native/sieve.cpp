// The token sieve of a step: store the router keys, summarise the blocks that they complete, and give each
// query its best blocks with their centred log prior under 1.5-entmax. See `Offers` in step.py.
#include "simd.h"

namespace {

struct Router {  // as in `Offers.addresses`
  float *keys, *summaries;
};

struct Span {
  i64 start, end;
};

using Candidate = std::pair<float, i64>;  // the negated score and the block, so that the best sorts first

// Calls put(n, score) with the product of `query` and each of the `count` vectors from `rows` on.
template <class Put>
void score(const float* query, const float* rows, i64 count, i64 width, Put put) {
  for (i64 row = 0; row < count; row += 4)
    with_count<4>(count - row, [&](auto some) {
      inner_products<1, some()>(
          width, [&](int) { return query; }, [&](int n) { return rows + (row + n) * width; },
          [&](int, int n, float product) { put(row + n, product); });
    });
}

void summarise(const float* keys, const float* head, i64 size, i64 width, float* summary) {
  std::vector<float> weights(size);
  score(head, keys, size, width, [&](i64 n, float product) { weights[n] = product / std::sqrt(float(width)); });
  float peak = *std::max_element(weights.begin(), weights.end()), total = 0;
  for (float& weight : weights) total += weight = std::exp(weight - peak);
  std::fill_n(summary, width, 0.0f);
  for (i64 n = 0; n < size; n++)
    for (i64 channel = 0; channel < width; channel++)
      summary[channel] += weights[n] / total * keys[n * width + channel];
}

// Writes the centred log prior of the first `chosen` of the sorted shortlist.
void log_prior(const std::vector<Candidate>& best, i64 chosen, float floor, float* bias) {
  auto z = [&](size_t i) { return (best[0].first - best[i].first) / 2.0; };
  // The threshold makes the squares of z - threshold sum to 1 over the longest prefix that lies above it.
  double sum = 0, squares = 0, threshold = 0;
  for (size_t i = 0; i < best.size() && (i == 0 || z(i) > threshold); i++) {
    sum += z(i), squares += z(i) * z(i);
    double mean = sum / (i + 1);
    threshold = mean - std::sqrt(std::max((1 - squares) / (i + 1) + mean * mean, 0.0));
  }
  float mean = 0;
  for (i64 i = 0; i < chosen; i++) {
    float root = std::max(z(i) - threshold, 0.0);
    mean += (bias[i] = std::log(std::max(root * root, floor))) / chosen;
  }
  for (i64 i = 0; i < chosen; i++) bias[i] -= mean;
}

}  // namespace

// Queries and keys are [T, D], with `pitch` floats from token to token. `blocks` and `bias` are [T, K].
extern "C" void sieve(const float* queries, const float* keys, const float* head, const Router* routers,
                      const i64* offsets, const i64* rows, const i64* key_rows, const Span* candidates,
                      i64* blocks, float* bias, i64 pitch, i64 tokens, i64 prompts, i64 width, i64 ranges,
                      i64 size, i64 shortlist, i64 top_k, float scale, float floor, float sigma, i64 threads) {
  for (i64 prompt = 0; prompt < prompts; prompt++)
    for (i64 token = offsets[prompt]; token < offsets[prompt + 1]; token++) {
      if (key_rows[token] < 0) continue;
      float* key = routers[prompt].keys + key_rows[token] * width;
      std::copy_n(keys + token * pitch, width, key);
      if (rows[token] % size == size - 1)
        summarise(key - (size - 1) * width, head, size, width,
                  routers[prompt].summaries + rows[token] / size * width);
    }

#pragma omp parallel num_threads(threads) if (tokens > 64)
  {
    std::vector<Candidate> best;
    auto offer = [&](Candidate candidate) {
      if (i64(best.size()) == shortlist) {
        if (!(candidate < best.back())) return;
        best.pop_back();
      }
      best.insert(std::upper_bound(best.begin(), best.end(), candidate), candidate);
    };
#pragma omp for schedule(dynamic, 16)
    for (i64 token = 0; token < tokens; token++) {
      const i64 prompt = std::upper_bound(offsets, offsets + prompts + 1, token) - offsets - 1;
      best.clear();
      for (i64 range = 0; range < ranges && prompt < prompts; range++) {
        const Span span = candidates[token * ranges + range];
        const i64 first = span.start / size;
        score(queries + token * pitch, routers[prompt].summaries + first * width, span.end / size - first,
              width, [&](i64 n, float product) { offer({-product * scale, first + n}); });
      }
      const i64 chosen = std::min<i64>(best.size(), top_k), at = token * top_k;
      log_prior(best, chosen, floor, bias + at);
      for (i64 i = 0; i < top_k; i++) {
        blocks[at + i] = i < chosen ? best[i].second * size : -1;
        bias[at + i] = i < chosen ? bias[at + i] / sigma : 0;
      }
    }
  }
}
