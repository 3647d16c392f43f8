// _trustgtn_cuda: the kernels' launchers, each called with a device, a stream and its arguments.
#include "cuda/kernels.h"
#include "dense/bind.h"

namespace trustgtn::gpu {
namespace {

Sums sums(const Field& pair) {
  if (pair.value.is_none()) return {};
  const auto tensors = pair.value.cast<py::tuple>();
  return {.out = Field{tensors[0]}, .slots = Field{tensors[1]}};
}

ByRelation by_relation(const Field& side) {
  const auto field = [&](const char* name) { return Field{side.value.attr(name)}; };
  const auto rows = [&](const char* name) { return Field{side.value.attr(name).attr("size")(0)}; };
  return {.chunks = field("chunks"),
          .hubs = field("hubs"),
          .edges = field("edges"),
          .num_chunks = rows("chunks"),
          .num_hubs = rows("hubs")};
}

GradientArgs gradient_args(const Fields& f) {
  return {.by_target = f.side("by_target"),
          .position = f["position"],
          .by_relation = by_relation(f["by_relation"]),
          .d_source_score = sums(f["d_source_score"]),
          .d_target_score = sums(f["d_target_score"]),
          .d_relation_weight = sums(f["d_relation_weight"]),
          .d_gate_weight = sums(f["d_gate_weight"]),
          .d_phase = sums(f["d_phase"])};
}

RotationArgs rotation_args(const Fields& f) {
  return {.size = f["size"], .half = f["half"], .phase = f["phase"], .out = f["out"]};
}

void spmm(const Fields& f, cudaStream_t stream) {
  const SpmmArgs args = spmm_args(f);
  args.x ? backward(args, gradient_args(f), stream) : forward(args, stream);
}

const auto bind = [](auto launcher, auto read) {
  return [=](int device, uintptr_t stream, const py::kwargs& given) {
    check(cudaSetDevice(device));  // this module's runtime is not torch's
    return launcher(read({given}), reinterpret_cast<cudaStream_t>(stream));
  };
};

}  // namespace

PYBIND11_MODULE(_trustgtn_cuda, m) {
  const auto unread = [](const Fields& f) { return f; };
  m.def("spmm", bind(spmm, unread));
  m.def("rotation", bind(rotation, rotation_args));
  m.def("chains", bind(chains, chain_args));
  m.def("count_tables", count_tables);
  m.def("probe", bind([](const Fields&, cudaStream_t) { probe(); }, unread));
  add_dense_kernels(m, dense_kernels(), bind);
}

}  // namespace trustgtn::gpu
