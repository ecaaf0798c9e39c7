// Attention over ranges and selected blocks, forward, reading keys and values where they lie.
//
// A task is a tile of up to WIDTH queries (tokens times the heads that share a KV head). It walks the keys
// that any of them reads, a chunk at a time. A chunk that many read is multiplied with the queries in the
// lanes of the vectors. One that few read, as in decoding or the page gate's fallback, is taken token by
// token with the channels in the lanes. Each way keeps a running softmax, in base 2, and the two are merged
// at the end.
#include "simd.h"

namespace {

constexpr int CHUNK = 96;         // keys
constexpr int AHEAD = 12;         // keys that are fetched before their use
constexpr int SINGLE_COST = 3;    // of a query by itself, in lanes
constexpr i64 SPLIT_KEYS = 192;   // a tile is split over threads only into parts of this many keys or more
constexpr float LOWEST = -1e38f;  // finite, since a query may see nothing in its first chunk

struct Heads {  // [tokens, heads, D]
  float* data;
  i64 token_stride, head_stride;
  float* at(i64 token, i64 head) const { return data + token * token_stride + head * head_stride; }
};

struct Cache {  // as in `Step.addresses`
  float *keys, *values;
  i64 row_stride, head_stride;
};

struct Span {
  i64 start, end;
};

struct Call {  // `attending.py` fills it
  Heads q, k, v, out;
  float* lse;  // [tokens, heads] in base 2, or null
  const Cache* caches;
  const i64 *offsets, *rows;
  const Span* bounds;
  const i64* blocks;
  const float* bias;
  i64 prompts, heads, kv_heads, size, ranges, top_k, block_size, threads;
};

struct Task {
  i64 prompt, first, tokens, kv_head;
};

// One query's softmax over some of its keys. `sums` [D] is not yet divided by `total`.
struct Partial {
  float peak = LOWEST, total = 0;

  // Makes room for logits up to `logit`, and returns the factor by which the sums shrink.
  float raise(float logit) {
    if (logit <= peak) return 1;
    float decay = std::exp2(peak - logit);
    peak = logit, total *= decay;
    return decay;
  }

  void merge(float* sums, Partial other, const float* other_sums, i64 stride, i64 size) {
    float decay = raise(other.peak), weight = std::exp2(other.peak - peak);
    total += weight * other.total;
    for (i64 d = 0; d < size; d++) sums[d] = decay * sums[d] + weight * other_sums[d * stride];
  }
};

struct Choice {  // of a block by a token of the tile
  i64 row;
  int token;
  float bias;
};

class Tile {
 public:
  std::vector<Partial> partials;  // [queries]
  std::vector<float> sums;        // [queries, D]

  explicit Tile(const Call& call) : c(call), group(call.heads / call.kv_heads), size(call.size) {}

  // Takes every `splits`-th chunk, from the `split`-th on.
  void run(const Task& task, i64 split, i64 splits) {
    begin(task);
    i64 turn = 0;
    auto in_chunks = [&](Span span, auto read) {
      for (i64 at = span.start; at < span.end; at += CHUNK)
        if (turn++ % splits == split) read(Span{at, std::min(at + CHUNK, span.end)});
    };
    for (Span span : merged_ranges()) in_chunks(span, [&](Span keys) { read_ranges(keys); });
    sort_choices();
    for (const Choice *from = choices.data(), *to = from, *end = from + choices.size(); from < end;
         from = to) {
      while (to < end && to->row == from->row) to++;
      in_chunks({from->row, from->row + c.block_size}, [&](Span keys) { read_block(keys, from, to); });
    }
    for (i64 i = 0; in_lanes && i < queries; i++) {
      Partial other{peak[i / LANES][i % LANES], total[i / LANES][i % LANES]};
      partials[i].merge(&sums[i * size], other, (float*)lane_sums.data() + i, WIDTH, size);
    }
  }

 private:
  const Call& c;
  const i64 group, size;
  i64 first, tokens, queries, vectors, stride;
  const float *key_rows, *value_rows;
  std::vector<float> scaled;  // the queries [queries, D]
  std::vector<Span> spans;
  std::vector<Choice> choices;

  bool in_lanes;                             // whether the members below are set
  std::vector<vec> lane_queries, lane_sums;  // [D, VECTORS]
  std::vector<ivec> lane_bounds;             // [R, 2, VECTORS]
  vec peak[VECTORS], total[VECTORS];

  const Span* ranges_of(i64 token) const { return c.bounds + (first + token) * c.ranges; }
  bool are_many(i64 readers) const {
    return queries <= WIDTH && readers * group * SINGLE_COST > vectors * LANES;
  }

  void begin(const Task& task) {
    const Cache& cache = c.caches[task.prompt];
    first = task.first, tokens = task.tokens, queries = tokens * group, vectors = ceil_div(queries, LANES);
    stride = cache.row_stride, in_lanes = false;
    key_rows = cache.keys + task.kv_head * cache.head_stride;
    value_rows = cache.values + task.kv_head * cache.head_stride;
    partials.assign(queries, {}), sums.assign(queries * size, 0), scaled.resize(queries * size);
    float scale = LOG2_E / std::sqrt(float(size));
    for (i64 i = 0; i < queries; i++) {
      const float* q = c.q.at(first + i / group, task.kv_head * group + i % group);
      for (i64 d = 0; d < size; d++) scaled[i * size + d] = q[d] * scale;
    }
  }

  const std::vector<Span>& merged_ranges() {
    spans.clear();
    std::copy_if(ranges_of(0), ranges_of(tokens), back_inserter(spans),
                 [](Span s) { return s.start < s.end; });
    std::sort(spans.begin(), spans.end(), [](Span a, Span b) { return a.start < b.start; });
    size_t kept = 0;
    for (Span span : spans) {
      if (kept && span.start <= spans[kept - 1].end)
        spans[kept - 1].end = std::max(spans[kept - 1].end, span.end);
      else
        spans[kept++] = span;
    }
    spans.resize(kept);
    return spans;
  }

  void sort_choices() {
    choices.clear();
    for (int token = 0; token < tokens; token++)
      for (i64 at = (first + token) * c.top_k, end = at + c.top_k; at < end; at++)
        if (c.blocks[at] >= 0) choices.push_back({c.blocks[at], token, c.bias[at] * LOG2_E});
    std::sort(choices.begin(), choices.end(), [](const Choice& a, const Choice& b) { return a.row < b.row; });
  }

  // How many of these keys lie in a token's ranges.
  i64 overlap(i64 token, Span keys) const {
    i64 count = 0;
    for (const Span* r = ranges_of(token); r < ranges_of(token + 1); r++)
      count += std::max<i64>(std::min(r->end, keys.end) - std::max(r->start, keys.start), 0);
    return count;
  }

  void read_ranges(Span keys) {
    i64 pairs = 0, count = keys.end - keys.start;
    for (i64 token = 0; token < tokens; token++) pairs += overlap(token, keys);
    if (are_many(pairs / count)) {
      if (pairs == tokens * count) return read_together(keys, [](i64, int, vec x) { return x; });
      return read_together(keys,
                           [&](i64 key, int n, vec x) { return in_range(key, n) ? x : splat(-INFINITY); });
    }
    for (i64 token = 0; token < tokens; token++)
      for (const Span* r = ranges_of(token); r < ranges_of(token + 1); r++)
        read_singly(token, {std::max(r->start, keys.start), std::min(r->end, keys.end)}, 0);
  }

  // A key that is also in a range has been counted there.
  void read_block(Span keys, const Choice* from, const Choice* to) {
    if (are_many(to - from)) {
      vec bias[VECTORS];
      std::fill_n(bias, VECTORS, splat(-INFINITY));
      for (; from < to; from++) std::fill_n((float*)bias + from->token * group, group, from->bias);
      return read_together(
          keys, [&](i64 key, int n, vec x) { return in_range(key, n) ? splat(-INFINITY) : x + bias[n]; });
    }
    for (; from < to; from++) {
      i64 start = keys.start;
      if (overlap(from->token, keys)) {
        for (i64 key = keys.start; key < keys.end; key++)
          if (overlap(from->token, {key, key + 1}))
            read_singly(from->token, {start, key}, from->bias), start = key + 1;
      }
      read_singly(from->token, {start, keys.end}, from->bias);
    }
  }

  void read_singly(i64 token, Span keys, float bias) {
    for (i64 i = token * group, end = i + group; i < end && keys.start < keys.end; i += VECTORS)
      with_count<VECTORS>(end - i, [&](auto m) { read_singly<m()>(i, keys, bias); });
  }

  template <int M>
  void read_singly(i64 query, Span keys, float bias) {
    const i64 count = keys.end - keys.start, size = this->size, stride = this->stride;
    const float *q = &scaled[query * size], *k = key_rows + keys.start * stride;
    const float* v = value_rows + keys.start * stride;
    float weights[M][CHUNK], decay[M], *out = &sums[query * size];
    for (i64 j = 0; j < count; j += 4) {
      for (i64 n = j; n < j + 4; n++)
        prefetch(k + (n + AHEAD) * stride, size), prefetch(v + n * stride, size);
      with_count<4>(count - j, [&](auto width) {
        inner_products<M, width()>(
            size, [&](int m) { return q + m * size; }, [&](int n) { return k + (j + n) * stride; },
            [&](int m, int n, float x) { weights[m][j + n] = x + bias; });
      });
    }
    for (int m = 0; m < M; m++) {
      Partial& partial = partials[query + m];
      std::fill(weights[m] + count, weights[m] + ceil_div(count, LANES) * LANES, -INFINITY);
      vec best = splat(LOWEST), mass = {};
      for (i64 j = 0; j < count; j += LANES) best = max(best, load(weights[m] + j));
      decay[m] = partial.raise(max_of(best));
      for (i64 j = 0; j < count; j += LANES) {
        vec weight = exp2(load(weights[m] + j) - partial.peak);
        store(weights[m] + j, weight), mass += weight;
      }
      partial.total += sum_of(mass);
    }
    constexpr int MOST = M == 1 ? 8 : 4;  // vectors of channels in one pass over the values
    const i64 whole = size - size % LANES;
    for (i64 d = 0; d < whole; d += MOST * LANES) {
      with_count<MOST>((whole - d) / LANES, [&](auto width) {
        vec tile[M][width()] = {};
        outer_products(
            tile, count, [&](int m, i64 j) { return weights[m][j]; },
            [&](i64 j, int n) { return load(v + j * stride + d + n * LANES); });
        UNROLLED_FOR (int m = 0; m < M; m++) {
          float* to = out + m * size + d;
          UNROLLED_FOR (int n = 0; n < width(); n++)
            store(to + n * LANES, load(to + n * LANES) * decay[m] + tile[m][n]);
        }
      });
    }
    for (i64 d = whole; d < size; d++)
      for (int m = 0; m < M; m++) {
        out[m * size + d] *= decay[m];
        for (i64 j = 0; j < count; j++) out[m * size + d] += weights[m][j] * v[j * stride + d];
      }
  }

  void fill_lanes() {
    lane_queries.assign(size * VECTORS, vec{}), lane_sums.assign(size * VECTORS, vec{});
    lane_bounds.assign(c.ranges * 2 * VECTORS, ivec{});
    std::fill_n(peak, VECTORS, splat(LOWEST)), std::fill_n(total, VECTORS, vec{});
    float* channels = (float*)lane_queries.data();
    int32_t* bounds = (int32_t*)lane_bounds.data();
    for (i64 i = 0; i < queries; i++) {
      for (i64 d = 0; d < size; d++) channels[d * WIDTH + i] = scaled[i * size + d];
      for (i64 r = 0; r < c.ranges; r++) {
        Span range = ranges_of(i / group)[r];
        bounds[2 * r * WIDTH + i] = range.start, bounds[(2 * r + 1) * WIDTH + i] = range.end;
      }
    }
    in_lanes = true;
  }

  INLINE ivec in_range(i64 key, int n) const {
    ivec seen = {};
    for (i64 r = 0; r < 2 * c.ranges; r += 2)
      seen |= (int32_t(key) >= lane_bounds[r * VECTORS + n]) &
              (int32_t(key) < lane_bounds[(r + 1) * VECTORS + n]);
    return seen;
  }

  // `masked(key, n, logits)` hides and biases the n-th vector of queries' logits.
  template <class Mask>
  void read_together(Span keys, Mask masked) {
    if (!in_lanes) fill_lanes();
    with_count<VECTORS>(vectors, [&](auto n) {
      vec logits[CHUNK][n()];
      score(keys, logits);
      for (i64 key = keys.start; key < keys.end; key++)
        for (int i = 0; i < n(); i++)
          logits[key - keys.start][i] = masked(key, i, logits[key - keys.start][i]);
      accumulate(keys, logits);
    });
  }

  template <int N>
  __attribute__((noinline)) void score(Span keys, vec (&logits)[CHUNK][N]) const {
    const i64 count = keys.end - keys.start, stride = this->stride;
    const vec* q = lane_queries.data();
    for (i64 j = 0; j < count; j += HEIGHT) {
      with_count<HEIGHT>(count - j, [&](auto height) {
        vec tile[height()][N] = {};
        const float *k = key_rows + (keys.start + j) * stride, *v = value_rows + (keys.start + j) * stride;
        for (int m = 0; m < height(); m++)
          prefetch(k + (m + AHEAD) * stride, size), prefetch(v + m * stride, size);
        outer_products(
            tile, size, [&](int m, i64 d) { return k[m * stride + d]; },
            [&](i64 d, int n) { return q[d * VECTORS + n]; });
        UNROLLED_FOR (int m = 0; m < height(); m++) {
          UNROLLED_FOR (int n = 0; n < N; n++) logits[j + m][n] = tile[m][n];
        }
      });
    }
  }

  template <int N>
  __attribute__((noinline)) void accumulate(Span keys, vec (&weights)[CHUNK][N]) {
    const i64 count = keys.end - keys.start, stride = this->stride;
    vec raised[N], decay[N], mass[N] = {};
    std::copy_n(peak, N, raised);
    for (i64 j = 0; j < count; j++) {
      UNROLLED_FOR (int n = 0; n < N; n++) raised[n] = max(raised[n], weights[j][n]);
    }
    for (i64 j = 0; j < count; j++) {
      UNROLLED_FOR (int n = 0; n < N; n++) mass[n] += weights[j][n] = exp2(weights[j][n] - raised[n]);
    }
    for (int n = 0; n < N; n++) {
      decay[n] = exp2(peak[n] - raised[n]);
      peak[n] = raised[n], total[n] = total[n] * decay[n] + mass[n];
    }
    for (i64 d = 0; d < size; d += HEIGHT) {
      with_count<HEIGHT>(size - d, [&](auto height) {
        vec tile[height()][N] = {}, *out = &lane_sums[d * VECTORS];
        const float* v = value_rows + keys.start * stride + d;
        outer_products(
            tile, count, [&](int m, i64 j) { return v[j * stride + m]; },
            [&](i64 j, int n) { return weights[j][n]; });
        UNROLLED_FOR (int m = 0; m < height(); m++) {
          UNROLLED_FOR (int n = 0; n < N; n++)
            out[m * VECTORS + n] = out[m * VECTORS + n] * decay[n] + tile[m][n];
        }
      });
    }
  }
};

void write_rows(const Call& c) {
  for (i64 prompt = 0; prompt < c.prompts; prompt++) {
    const Cache& cache = c.caches[prompt];
    for (i64 token = c.offsets[prompt]; token < c.offsets[prompt + 1]; token++)
      for (i64 head = 0; head < c.kv_heads; head++) {
        i64 place = c.rows[token] * cache.row_stride + head * cache.head_stride;
        std::copy_n(c.k.at(token, head), c.size, cache.keys + place);
        std::copy_n(c.v.at(token, head), c.size, cache.values + place);
      }
  }
}

void write_out(const Call& c, const Task& task, const std::vector<Partial>& partials, const float* sums) {
  for (i64 i = 0, group = c.heads / c.kv_heads; i < task.tokens * group; i++) {
    i64 token = task.first + i / group, head = task.kv_head * group + i % group;
    if (c.lse) c.lse[token * c.heads + head] = partials[i].peak + std::log2(partials[i].total);
    float *out = c.out.at(token, head), share = 1 / partials[i].total;
    for (i64 d = 0; d < c.size; d++) out[d] = sums[i * c.size + d] * share;
  }
}

}  // namespace

extern "C" void attend(const Call& c) {
  if (c.rows) write_rows(c);
  std::vector<Task> tasks;
  const i64 height = std::max<i64>(WIDTH * c.kv_heads / c.heads, 1), tokens = c.offsets[c.prompts];
  for (i64 prompt = 0; prompt < c.prompts; prompt++)
    for (i64 head = 0; head < c.kv_heads; head++)
      for (i64 first = c.offsets[prompt], end = c.offsets[prompt + 1]; first < end; first += height)
        tasks.push_back({prompt, first, std::min(height, end - first), head});
  i64 pairs = tokens * c.top_k * c.block_size;
  for (const Span* r = c.bounds; r < c.bounds + tokens * c.ranges; r++)
    pairs += std::max<i64>(r->end - r->start, 0);

  const i64 count = tasks.size(), threads = pairs * c.heads * c.size < THREADED ? 1 : c.threads;
  const bool is_uneven = count < 4 * threads && count % threads;
  const i64 splits = is_uneven ? std::clamp<i64>(pairs / tokens / SPLIT_KEYS, 1, threads) : 1;
  std::vector<std::pair<std::vector<Partial>, std::vector<float>>> parts(splits > 1 ? count * splits : 0);
#pragma omp parallel num_threads(threads)
  {
    Tile tile(c);
#pragma omp for schedule(dynamic) nowait
    for (i64 i = 0; i < count * splits; i++) {
      tile.run(tasks[i / splits], i % splits, splits);
      if (splits > 1)
        parts[i] = {tile.partials, tile.sums};
      else
        write_out(c, tasks[i], tile.partials, tile.sums.data());
    }
  }
  for (i64 task = 0; splits > 1 && task < count; task++) {
    auto& [partials, sums] = parts[task * splits];
    for (i64 split = 1; split < splits; split++) {
      auto& [others, other_sums] = parts[task * splits + split];
      for (size_t i = 0; i < partials.size(); i++)
        partials[i].merge(&sums[i * c.size], others[i], &other_sums[i * c.size], 1, c.size);
    }
    write_out(c, tasks[task], partials, sums.data());
  }
}
