// _trustgtn_cuda: the kernels' launchers, each called with a device, a stream and its arguments.
#include "common/timeline_bind.h"
#include "cuda/kernels.h"
#include "dense/bind.h"

namespace trustgtn::gpu {
namespace {

PlanArgs plan_args(const Fields& f) {
  return {.edges = f["edges"],
          .sources = f["sources"],
          .targets = f["targets"],
          .relations = f["relations"],
          .limit = f["limit"],
          .relation_limit = f["relation_limit"],
          .source = f["source"],
          .target = f["target"],
          .relation = f["relation"],
          .workspace = f["workspace"],
          .totals = f["totals"]};
}

PlanArgs write_plan_args(const Fields& f) {
  const Field plan = f["plan"], by_relation = plan["by_relation"];
  const auto grouping = [](const Field& side) -> PlanArgs::Grouping {
    return {side["chunks"], side["hubs"], side["neighbor"], side["relation"], side["order"]};
  };
  PlanArgs a = plan_args(f);
  a.out[0] = grouping(plan["by_target"]);
  a.out[1] = grouping(plan["by_source"]);
  a.out[2] = {.chunks = by_relation["chunks"], .hubs = by_relation["hubs"]};
  for (const char* name : {"by_target", "by_source", "by_relation"})
    a.chunks += plan[name]["chunks"].rows();
  a.position = plan["position"];
  a.by_relation = by_relation["edges"];
  return a;
}

const auto bind = [](auto launcher, auto read) {
  return [=](int device, uintptr_t stream, const py::kwargs& given) {
    check(cudaSetDevice(device));  // this module's runtime is not torch's
    return launcher(Fields::read_all(given, read), reinterpret_cast<cudaStream_t>(stream));
  };
};

}  // namespace

PYBIND11_MODULE(_trustgtn_cuda, m) {
  m.def("forward", bind(forward, spmm_args));
  m.def("backward", bind(backward, backward_args));
  m.def("softmax", bind(softmax, softmax_args));
  m.def("rotation", bind(rotation, rotation_args));
  m.def("chains", bind(chains, chain_args));
  m.def("timeline", bind(timeline, timeline_args));
  m.def("plan_workspace", bind(plan_workspace, plan_args));
  m.def("sort_edges", bind(sort_edges, plan_args));
  m.def("write_plan", bind(write_plan, write_plan_args));
  m.def("count_tables", count_tables, py::arg("chunks"), py::arg("relations"), py::arg("channels"),
        py::arg("width"), py::arg("extended"));
  m.def("probe", bind([](int, cudaStream_t) { probe(); }, [](const Fields&) { return 0; }));
  add_dense_kernels(m, dense_kernels(), bind);
}

}  // namespace trustgtn::gpu
