// The dense kernels' Python keywords.
#pragma once

#include <cmath>

#include "common/bind.h"
#include "dense/args.h"

namespace trustgtn {

inline PairEnds pair_ends(const Fields& f) { return {f["nodes"], f["source"], f["target"]}; }

inline AdamSettings adam_settings(const Fields& f) {
  const double beta1 = f["beta1"], beta2 = f["beta2"];
  return {.rate = f["lr"],
          .step = f["step"],
          .rest1 = float(1 - beta1),
          .rest2 = float(1 - beta2),
          .log_beta1 = float(std::log(beta1)),
          .log_beta2 = float(std::log(beta2)),
          .eps = f["eps"],
          .decay = f["weight_decay"],
          .decoupled = f["decoupled_weight_decay"]};
}

inline LinearShape linear_shape(const Fields& f) {
  return {.rows = f["rows"],
          .inputs = f["inputs"],
          .outputs = f["outputs"],
          .mixed_width = f["mixed_width"],
          .score_channels = f["score_channels"],
          .transposed = f["transposed"],
          .activation = f["activation"],
          .input_gradient = f["input_gradient"]};
}

inline LinearArgs linear_args(const Fields& f) {
  return {.shape = linear_shape(f),
          .input_dtype = f["input_dtype"],
          .dtype = f["dtype"],
          .x = f["x"],
          .y = f["y"],
          .x_rows = f["x_rows"],
          .gamma = f["gamma"],
          .normalize = f["normalize"],
          .weight = f["weight"],
          .bias = f["bias"],
          .ends = pair_ends(f),
          .dropout = f["dropout"],
          .seed = f["seed"],
          .score = f["score"],
          .source_score = f["source_score"],
          .target_score = f["target_score"],
          .out = f["out"]};
}

inline LinearBackwardArgs linear_backward_args(const Fields& f) {
  return {.forward = linear_args(f),
          .grad = f["grad"],
          .other_grad = f["other_grad"],
          .d_x = f["d_x"],
          .d_y = f["d_y"],
          .d_ends = f["d_ends"],
          .d_weight = f["d_weight"],
          .d_bias = f["d_bias"],
          .d_score = f["d_score"],
          .workspace = f["workspace"]};
}

inline PairSumArgs pair_sum_args(const Fields& f) {
  PairSumArgs a{};
  a.pairs = f["pairs"];
  a.width = f["width"];
  a.dtype = f["dtype"];
  a.ends = pair_ends(f);
  a.out = f["out"];
  a.num_nodes = f["num_nodes"];
  return a;
}

inline PairSumArgs pair_sum_backward_args(const Fields& f) {
  PairSumArgs a = pair_sum_args(f);
  a.grad = f["grad"];
  a.order = f["order"];
  a.offsets = f["offsets"];
  return a;
}

inline CrossEntropyArgs cross_entropy_args(const Fields& f) {
  return {.rows = f["rows"],
          .levels = f["levels"],
          .logits = f["logits"],
          .level = f["level"],
          .grad = f["grad"],
          .out = f["out"]};
}

inline PhaseArgs phase_args(const Fields& f) {
  return {.relations = f["relations"],
          .channels = f["channels"],
          .half = f["half"],
          .edge_dim = f["edge_dim"],
          .vector = f["vector"],
          .projection = f["projection"],
          .pairs = f["pairs"],
          .phase = f["phase"],
          .d_vector = nullptr,
          .d_projection = nullptr};
}

inline PhaseArgs phase_backward_args(const Fields& f) {
  PhaseArgs a = phase_args(f);
  a.d_vector = f["d_vector"];
  a.d_projection = f["d_projection"];
  return a;
}

inline HopWeightArgs hop_weight_args(const Fields& f) {
  return {.hops = f["hops"],
          .channels = f["channels"],
          .relations = f["relations"],
          .gated = f["gated"],
          .filters = f["filters"],
          .weights = f["weights"],
          .grad = nullptr,
          .d_filters = nullptr,
          .carried = nullptr};
}

inline HopWeightArgs hop_weight_backward_args(const Fields& f) {
  HopWeightArgs a = hop_weight_args(f);
  a.grad = f["grad"];
  a.d_filters = f["d_filters"];
  a.carried = f["carried"];
  return a;
}

inline AdamArgs adam_args(const Fields& f) {
  AdamArgs a{.settings = adam_settings(f), .tensors = {}, .count = 0};
  for (const py::handle item : f["tensors"].value) {
    if (a.count == AdamArgs::kMaxTensors) throw py::value_error("too many tensors for one launch");
    const Field t{py::reinterpret_borrow<py::object>(item)};
    a.tensors[a.count++] = {.state = {t["parameter"], t["mean"], t["square"]},
                            .grad = t["grad"],
                            .size = t["parameter"].call("numel").cast<int64_t>()};
  }
  return a;
}

// `bind(kernel, read)` makes the Python function that reads the arguments and runs the kernel.
template <class Queue, class Bind>
void add_dense_kernels(py::module_ module, const DenseKernels<Queue>& k, Bind bind) {
  module.def("linear_workspace", bind(k.linear_workspace, linear_shape))
      .def("linear", bind(k.linear, linear_args))
      .def("linear_backward", bind(k.linear_backward, linear_backward_args))
      .def("pair_sum", bind(k.pair_sum, pair_sum_args))
      .def("pair_sum_backward", bind(k.pair_sum_backward, pair_sum_backward_args))
      .def("cross_entropy", bind(k.cross_entropy, cross_entropy_args))
      .def("phases", bind(k.phases, phase_args))
      .def("phases_backward", bind(k.phases_backward, phase_backward_args))
      .def("hop_weights", bind(k.hop_weights, hop_weight_args))
      .def("hop_weights_backward", bind(k.hop_weights_backward, hop_weight_backward_args))
      .def("adam", bind(k.adam, adam_args));
}

}  // namespace trustgtn
