// _trustgtn_cuda: the kernels' launchers, each called with a device, a stream and its arguments.
#include "cuda/kernels.h"
#include "dense/bind.h"

namespace trustgtn::gpu {
namespace {

PlanArgs plan_args(const Fields& f) {
  PlanArgs a{.edges = f["edges"],
             .sources = f["sources"],
             .targets = f["targets"],
             .relations = f["relations"],
             .limit = f["limit"],
             .relation_limit = f["relation_limit"],
             .source = f["source"],
             .target = f["target"],
             .relation = f["relation"],
             .room = f["room"],
             .totals = f["totals"]};
  const py::object plan = f["plan"].value;
  if (plan.is_none()) return a;
  PlanArgs::Grouping* out = a.out;
  for (const char* name : {"by_target", "by_source", "by_relation"}) {
    const py::object part = plan.attr(name);
    const auto field = [&](const char* name) { return Field{py::getattr(part, name, py::none())}; };
    *out++ = {field("chunks"), field("hubs"), field("neighbor"), field("relation"), field("order")};
    a.chunks += py::len(part.attr("chunks"));
  }
  a.position = Field{plan.attr("position")};
  a.by_relation = Field{plan.attr("by_relation").attr("edges")};
  return a;
}

const auto bind = [](auto launcher, auto read) {
  return [=](int device, uintptr_t stream, const py::kwargs& given) {
    check(cudaSetDevice(device));  // this module's runtime is not torch's
    return launcher(read({given}), reinterpret_cast<cudaStream_t>(stream));
  };
};

}  // namespace

PYBIND11_MODULE(_trustgtn_cuda, m) {
  m.def("forward", bind(forward, spmm_args));
  m.def("backward", bind(backward, backward_args));
  m.def("rotation", bind(rotation, rotation_args));
  m.def("chains", bind(chains, chain_args));
  m.def("plan_room", bind(plan_room, plan_args));
  m.def("sort_edges", bind(sort_edges, plan_args));
  m.def("write_plan", bind(write_plan, plan_args));
  m.def("count_tables", count_tables);
  m.def("probe",
        bind([](const Fields&, cudaStream_t) { probe(); }, [](const Fields& f) { return f; }));
  add_dense_kernels(m, dense_kernels(), bind);
}

}  // namespace trustgtn::gpu
