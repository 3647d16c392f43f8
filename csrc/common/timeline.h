// What was known of a node or a pair at a moment, for the CPU and CUDA alike. ops/timeline/ builds
// the index, and its definition.py says in plain code what each result is.
//
// One thread takes one query. It finds the node's last visible event by a search, and goes back
// from there for a bounded number of events: to a checkpoint, which holds the sums of all that
// came before. So a node with a million events costs a logarithm more than one with twenty.
#pragma once

#include <cmath>
#include <cstring>

#include "common/anywhere.h"

namespace trustgtn {

constexpr int kScales = 4;  // of decay; the first is infinite, and gives plain counts
constexpr int kPairScale = 2;
constexpr int kMostSegments = 8;
constexpr float kNegligible = 1e-12f;  // below this a sum is 0, or denormals would slow the CPU

struct Decayed {
  float at[kScales];
};

// Some of the edges. Each is an event of its target, of kind r, and of its source, of kind R + r.
struct Segment {
  const int32_t* nodes;    // each row's node, ascending; null where row n is node n
  const int64_t* offsets;  // [rows + 1]: each row's events, in order of time
  int64_t rows;
  const double* time;
  const int32_t *neighbor, *kind;
  const Decayed* fade;  // what is left of 1 over the gap since the row's event before
  // A row's k-th checkpoint has the sums by kind of its first k * interval events, as of the last
  // of them. It is number offsets[row] / interval + k - 1, which no other row can reach.
  Decayed* checkpoints;
  // Each row's events again, by 2 * neighbor + (1 if the row's node is the source), then by time.
  const int32_t *pair_key, *pair_event;
};

enum class TimelineJob { kCheckpoints, kStates, kRecent, kLatest, kPairs };

struct TimelineArgs {
  TimelineJob job;
  Segment segments[kMostSegments];  // of events with equal times, a later segment's are later
  int num_segments;
  int relations, bands, interval;
  int memory;           // how many of a node's, or a pair's, last events are read one by one
  float rate[kScales];  // 1 / scale
  float running;        // what a running mean keeps at each event
  float age_unit;

  int64_t queries;
  const int64_t *node, *other;
  const double* now;  // events up to and including this time are visible
  int limit;          // on the events that a query lists or walks

  float* out;  // [queries, stride]
  int64_t stride;
  // Listed events, [queries, slots]; for kPairs, the two steps of each chain, and null for none.
  int32_t *found_neighbor, *found_kind;
  double* found_time;
};

struct Event {
  double time;
  int32_t neighbor, kind;  // the kind is -1 for no event
  int64_t id;
};

// Places in each segment's list by time, or in its list by pair.
struct Ranges {
  int64_t first[kMostSegments], end[kMostSegments];
};

// The first place in [first, end) that fails a test, given that all which pass come before it.
template <class Test>
TRUSTGTN_SHARED int64_t first_failing(int64_t first, int64_t end, Test passes) {
  int64_t size = end - first;
  for (; size > 1; size -= size / 2) first += passes(first + size / 2) ? size / 2 : 0;
  return first + (size == 1 && passes(first));
}

// log(1 + x) for x >= 0, to 2e-7. Unlike the library's, a loop over it is vectorised.
TRUSTGTN_SHARED float log_one_plus(float x) {
  constexpr int32_t kRootOfHalf = 0x3f3504f3;
  float mantissa = 1 + x;
  int32_t bits;
  memcpy(&bits, &mantissa, sizeof bits);
  const int32_t exponent = (bits - kRootOfHalf) >> 23;
  bits -= exponent << 23;
  memcpy(&mantissa, &bits, sizeof bits);
  const float z = (mantissa - 1) / (mantissa + 1), zz = z * z;
  return 2 * z * (1 + zz * (1 / 3.f + zz * (1 / 5.f + zz * (1 / 7.f)))) + 0.69314718f * exponent;
}

TRUSTGTN_SHARED float flushed(float x) { return x < kNegligible ? 0 : x; }

TRUSTGTN_SHARED float faded(const TimelineArgs& a, int scale, double age) {
  const float exponent = float(age) * a.rate[scale];
  return scale == 0 ? 1 : exponent > 27 ? 0 : expf(-exponent);
}

TRUSTGTN_SHARED float log_age(const TimelineArgs& a, double age) {
  return log_one_plus(float(age) / a.age_unit) / 4;
}

// All of a node's events, visible or not.
TRUSTGTN_SHARED Ranges events_of(const TimelineArgs& a, int64_t node) {
  Ranges all;
  for (int n = 0; n < a.num_segments; ++n) {
    const Segment& s = a.segments[n];
    int64_t row = node;
    if (s.nodes) row = first_failing(0, s.rows, [&](int64_t r) { return s.nodes[r] < node; });
    const bool present = 0 <= row && row < s.rows && (!s.nodes || s.nodes[row] == node);
    all.first[n] = present ? s.offsets[row] : 0;
    all.end[n] = present ? s.offsets[row + 1] : 0;
  }
  return all;
}

// Leaves out the events after `now`, and counts the rest.
TRUSTGTN_SHARED int64_t keep_visible(const TimelineArgs& a, Ranges& events, double now) {
  int64_t count = 0;
  for (int n = 0; n < a.num_segments; ++n) {
    const double* time = a.segments[n].time;
    events.end[n] =
        first_failing(events.first[n], events.end[n], [&](int64_t e) { return time[e] <= now; });
    count += events.end[n] - events.first[n];
  }
  return count;
}

TRUSTGTN_SHARED int64_t seek_pair(const Segment& s, int64_t first, int64_t end, int64_t key) {
  return first_failing(first, end, [&](int64_t place) { return s.pair_key[place] < key; });
}

// Whether any of a node's events, visible or not, is with the neighbor.
TRUSTGTN_SHARED bool ever_meets(const TimelineArgs& a, const Ranges& all, int64_t neighbor) {
  for (int n = 0; n < a.num_segments; ++n) {
    const Segment& s = a.segments[n];
    const int64_t place = seek_pair(s, all.first[n], all.end[n], 2 * neighbor);
    if (place < all.end[n] && s.pair_key[place] / 2 == neighbor) return true;
  }
  return false;
}

// A node's visible events with one neighbor in one direction, as places in the lists by pair.
TRUSTGTN_SHARED Ranges events_with(const TimelineArgs& a, const Ranges& all, int64_t neighbor,
                                   bool outgoing, double now) {
  const int64_t key = 2 * neighbor + outgoing;
  Ranges run;
  for (int n = 0; n < a.num_segments; ++n) {
    const Segment& s = a.segments[n];
    int64_t end = run.first[n] = seek_pair(s, all.first[n], all.end[n], key);
    const auto is_visible = [&](int64_t place) {
      return s.pair_key[place] == key && s.time[s.pair_event[place]] <= now;
    };
    if (end < all.end[n] && is_visible(end))  // most runs have one event, and need no search
      if (++end < all.end[n] && is_visible(end)) end = first_failing(end, all.end[n], is_visible);
    run.end[n] = end;
  }
  return run;
}

// Takes the latest event off the ranges.
template <bool ByPair>
TRUSTGTN_SHARED Event take_latest(const TimelineArgs& a, Ranges& events) {
  Event latest{0, -1, -1, -1};
  int from = -1;
  for (int n = 0; n < a.num_segments; ++n) {
    if (events.end[n] == events.first[n]) continue;
    const Segment& s = a.segments[n];
    const int64_t e = ByPair ? s.pair_event[events.end[n] - 1] : events.end[n] - 1;
    if (from >= 0 && s.time[e] < latest.time) continue;
    latest = {s.time[e], s.neighbor[e], s.kind[e], e * kMostSegments + n};
    from = n;
  }
  if (from >= 0) --events.end[from];
  return latest;
}

TRUSTGTN_SHARED Event latest_with(const TimelineArgs& a, const Ranges& all, int64_t neighbor,
                                  bool outgoing, double now) {
  Ranges run = events_with(a, all, neighbor, outgoing, now);
  return take_latest<true>(a, run);
}

// Adds a row's events in [first, end) to `sums`, by kind, where the last one weighs `weight`.
// They are read one by one back to the row's checkpoint number `checkpoint`; 0 is the row's start.
TRUSTGTN_SHARED void add_events(const TimelineArgs& a, const Segment& s, int64_t first, int64_t end,
                                int64_t checkpoint, Decayed weight, Decayed* sums) {
  for (int64_t e = end - 1; e >= first + checkpoint * a.interval; --e) {
    Decayed sum = sums[s.kind[e]];
    const Decayed fade = s.fade[e];
#pragma omp simd
    for (int k = 0; k < kScales; ++k) {
      sum.at[k] += weight.at[k];
      weight.at[k] = flushed(weight.at[k] * fade.at[k]);
    }
    sums[s.kind[e]] = sum;
  }
  if (checkpoint == 0) return;
  const int kinds = 2 * a.relations;
  const Decayed* earlier = s.checkpoints + (uint32_t(first) / a.interval + checkpoint - 1) * kinds;
  for (int kind = 0; kind < kinds; ++kind)
#pragma omp simd
    for (int k = 0; k < kScales; ++k)
      sums[kind].at[k] = flushed(sums[kind].at[k] + weight.at[k] * earlier[kind].at[k]);
}

// Fills one row's checkpoints in the only segment. They start as zeros.
TRUSTGTN_SHARED void write_checkpoints(const TimelineArgs& a, int64_t row) {
  const Segment& s = a.segments[0];
  const int64_t first = s.offsets[row], count = (s.offsets[row + 1] - first) / a.interval;
  for (int64_t k = 1; k <= count; ++k) {
    Decayed* sums = s.checkpoints + (first / a.interval + k - 1) * 2 * a.relations;
    add_events(a, s, first, first + k * a.interval, k - 1, {{1, 1, 1, 1}}, sums);
  }
}

TRUSTGTN_SHARED void write_state(const TimelineArgs& a, int64_t query) {
  const int R = a.relations, kinds = 2 * R, cells = kinds * kScales;
  float* const counts = a.out + query * a.stride;
  float *const shares = counts + cells, *const last = shares + cells, *const mean = last + kinds;
  float* const ages = mean + kinds;
  memset(counts, 0, a.stride * sizeof(float));

  const double now = a.now[query];
  Ranges events = events_of(a, a.node[query]);
  const int64_t count = keep_visible(a, events, now);
  ages[2] = count == 0;
  if (count == 0) return;

  double idle = INFINITY, age = 0;
  for (int n = 0; n < a.num_segments; ++n) {
    const Segment& s = a.segments[n];
    const int64_t first = events.first[n], end = events.end[n];
    if (first == end) continue;
    const double since_last = now - s.time[end - 1], since_first = now - s.time[first];
    idle = since_last < idle ? since_last : idle;
    age = since_first > age ? since_first : age;
    Decayed weight;
    for (int k = 0; k < kScales; ++k) weight.at[k] = faded(a, k, since_last);
    add_events(a, s, first, end, uint32_t(end - first) / a.interval, weight,
               reinterpret_cast<Decayed*>(counts));
  }
  ages[0] = log_age(a, idle);
  ages[1] = log_age(a, age);

  for (int side = 0; side < cells; side += R * kScales) {
    Decayed total{{1, 1, 1, 1}};
    for (int cell = side; cell < side + R * kScales; cell += kScales)
#pragma omp simd
      for (int k = 0; k < kScales; ++k) total.at[k] += counts[cell + k];
    for (int cell = side; cell < side + R * kScales; cell += kScales)
#pragma omp simd
      for (int k = 0; k < kScales; ++k) shares[cell + k] = counts[cell + k] / total.at[k];
  }
#pragma omp simd
  for (int cell = 0; cell < cells; ++cell) counts[cell] = log_one_plus(counts[cell]);

  const float newest = 1 - a.running;  // what each direction's latest event weighs in the mean
  float incoming = newest, outgoing = newest;
  for (int64_t left = least(count, a.memory); left > 0; --left) {
    const int kind = take_latest<false>(a, events).kind;
    const float weight = kind < R ? incoming : outgoing;
    last[kind] += weight == newest;
    mean[kind] += weight;
    incoming *= kind < R ? a.running : 1;
    outgoing *= kind < R ? 1 : a.running;
  }
}

TRUSTGTN_SHARED void list_event(const TimelineArgs& a, int64_t slot, const Event& event) {
  a.found_neighbor[slot] = event.neighbor;
  a.found_kind[slot] = event.kind;
  a.found_time[slot] = event.time;
}

TRUSTGTN_SHARED void list_recent(const TimelineArgs& a, int64_t query) {
  Ranges events = events_of(a, a.node[query]);
  keep_visible(a, events, a.now[query]);
  for (int rank = 0; rank < a.limit; ++rank)
    list_event(a, query * a.limit + rank, take_latest<false>(a, events));
}

// The latest edge from `node` to `other`.
TRUSTGTN_SHARED void list_latest(const TimelineArgs& a, int64_t query) {
  const Ranges all = events_of(a, a.node[query]);
  list_event(a, query, latest_with(a, all, a.other[query], true, a.now[query]));
}

// An event's kind, with the relations merged into bands.
TRUSTGTN_SHARED int banded(const TimelineArgs& a, int kind) { return kind * a.bands / a.relations; }

// The chains u - w - v are found from the last events of whichever end has fewer, so that two hubs
// cost no more than `limit` searches. Of the edges from one node to another, the latest is the
// step.
TRUSTGTN_SHARED void count_chains(const TimelineArgs& a, int64_t query, const Ranges& of_u,
                                  const Ranges& of_v, float* chains) {
  const int64_t u = a.node[query], v = a.other[query];
  const double now = a.now[query];
  Ranges visible_u = of_u, visible_v = of_v;
  const int64_t count_u = keep_visible(a, visible_u, now);
  const int64_t count_v = keep_visible(a, visible_v, now);
  const bool from_u = count_u <= count_v;
  Ranges& walked = from_u ? visible_u : visible_v;
  const Ranges &near = from_u ? of_u : of_v, &far = from_u ? of_v : of_u;

  int64_t slot = query * 4 * a.limit;  // an event can be in two chains, of two steps each
  for (int64_t left = least(least(count_u, count_v), a.limit); left > 0; --left) {
    const Event ours = take_latest<false>(a, walked);
    const int64_t w = ours.neighbor;
    if (w == u || w == v || !ever_meets(a, far, w)) continue;
    if (latest_with(a, near, w, ours.kind >= a.relations, now).id != ours.id) continue;
    for (int outgoing = 0; outgoing < 2; ++outgoing) {
      const Event theirs = latest_with(a, far, w, outgoing, now);
      if (theirs.kind < 0) continue;
      const Event &with_u = from_u ? ours : theirs, &with_v = from_u ? theirs : ours;
      float* sums = chains + 2 * (banded(a, with_u.kind) * 2 * a.bands + banded(a, with_v.kind));
      sums[0] += 1;
      sums[1] += faded(a, kPairScale, now - (ours.time > theirs.time ? ours.time : theirs.time));
      if (!a.found_kind) continue;
      list_event(a, slot++, with_u);
      list_event(a, slot++, with_v);
    }
  }
}

TRUSTGTN_SHARED void write_pair(const TimelineArgs& a, int64_t query) {
  const int kinds = 2 * a.relations, chain_cells = 2 * (2 * a.bands) * (2 * a.bands);
  float* const chains = a.out + query * a.stride;
  float *const own = chains + chain_cells, *const last = own + kinds * kScales;
  memset(chains, 0, a.stride * sizeof(float));

  const int64_t u = a.node[query], v = a.other[query];
  const double now = a.now[query];
  const Ranges of_u = events_of(a, u);
  for (int outgoing = 0; outgoing < 2; ++outgoing) {
    Ranges run = events_with(a, of_u, v, outgoing, now);
    for (int rank = 0; rank < a.memory; ++rank) {
      const Event event = take_latest<true>(a, run);
      if (event.kind < 0) break;
      if (rank == 0) last[event.kind] = 1;
      for (int k = 0; k < kScales; ++k)
        own[event.kind * kScales + k] += faded(a, k, now - event.time);
    }
  }
  last[kinds] = u == v;
  if (u != v) count_chains(a, query, of_u, events_of(a, v), chains);
#pragma omp simd
  for (int cell = 0; cell < chain_cells + kinds * kScales; ++cell)
    chains[cell] = log_one_plus(chains[cell]);
}

TRUSTGTN_SHARED void answer_query(const TimelineArgs& a, int64_t query) {
  switch (a.job) {
    case TimelineJob::kCheckpoints:
      return write_checkpoints(a, query);
    case TimelineJob::kStates:
      return write_state(a, query);
    case TimelineJob::kRecent:
      return list_recent(a, query);
    case TimelineJob::kLatest:
      return list_latest(a, query);
    case TimelineJob::kPairs:
      return write_pair(a, query);
  }
}

}  // namespace trustgtn
