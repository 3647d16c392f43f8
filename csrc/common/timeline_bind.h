// Fills a timeline's arguments from the keywords that ops/timeline/index.py gives.
#pragma once

#include "common/bind.h"
#include "common/timeline.h"

namespace trustgtn {

inline Segment segment(const Field& f) {
  return {.nodes = f["nodes"],
          .offsets = f["offsets"],
          .rows = f["offsets"].rows() - 1,
          .time = f["time"],
          .neighbor = f["neighbor"],
          .kind = f["kind"],
          .fade = f["fade"],
          .checkpoints = f["checkpoints"],
          .pair_key = f["pair_key"],
          .pair_event = f["pair_event"]};
}

inline TimelineArgs timeline_args(const Fields& f) {
  TimelineArgs a{};
  a.job = f["job"];
  const auto segments = f["segments"].value.cast<py::list>();
  if (segments.size() > kMostSegments) throw py::value_error("a timeline has too many segments");
  for (const py::handle each : segments)
    a.segments[a.num_segments++] = segment({py::reinterpret_borrow<py::object>(each)});
  a.relations = f["relations"];
  a.bands = f["bands"];
  a.interval = f["interval"];
  a.memory = f["memory"];
  const auto rates = f["rates"].value.cast<py::list>();
  for (int k = 0; k < kScales; ++k) a.rate[k] = rates[k].cast<double>();
  a.running = f["running"];
  a.age_unit = f["age_unit"];

  a.queries = f["queries"];
  a.node = f["node"];
  a.other = f["other"];
  a.now = f["now"];
  a.limit = f["limit"];
  if (const Field out = f["out"]; !out.value.is_none()) {
    a.out = out;
    a.stride = out["shape"].value.cast<py::tuple>()[1].cast<int64_t>();
  }
  if (const Field found = f["found"]; !found.value.is_none()) {
    a.found_neighbor = found["neighbor"];
    a.found_kind = found["kind"];
    a.found_time = found["time"];
  }
  return a;
}

}  // namespace trustgtn
