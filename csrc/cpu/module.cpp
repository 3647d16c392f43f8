// _trustgtn_cpu: a submodule of kernels for each instruction set that this processor can run.
#include "common/timeline_bind.h"
#include "cpu/kernels.h"
#include "dense/bind.h"

namespace trustgtn {
namespace {

PlanArgs plan_args(const Fields& f) {
  const auto side = [](Field out, Field rows, Field row, Field neighbor, int64_t* counts) {
    return PlanSide{.rows = rows,
                    .given_row = row,
                    .given_neighbor = neighbor,
                    .chunks = out["chunks"],
                    .hubs = out["hubs"],
                    .neighbor = out["neighbor"],
                    .relation = out["relation"],
                    .order = out["order"],
                    .counts = counts};
  };
  const Field plan = f["plan"];
  int64_t* const counts = f["counts"];
  return {.edges = f["edges"],
          .relations = f["relations"],
          .limit = f["limit"],
          .wide = f["wide"],
          .edge_type = f["edge_type"],
          .by_target = side(plan["by_target"], f["targets"], f["target"], f["source"], counts),
          .by_source = side(plan["by_source"], f["sources"], f["source"], f["target"], counts + 2),
          .position = plan["position"],
          .dealt = f["dealt"],
          .row_end = f["row_end"]};
}

const auto bind = [](auto kernel, auto read) {
  return [=](int threads, const py::kwargs& given) {
    const auto args = Fields::read_all(given, read);
    const py::gil_scoped_release release;
    return kernel(args, threads);
  };
};

void add_instruction_set(py::module_& parent, const char* name, const Kernels& kernels) {
  py::module_ module = parent.def_submodule(name);
  module.def("build_plan", bind(kernels.build_plan, plan_args))
      .def("softmax", bind(kernels.softmax, softmax_args))
      .def("forward", bind(kernels.forward, spmm_args))
      .def("backward", bind(kernels.backward, backward_args))
      .def("rotation", bind(kernels.rotation, rotation_args))
      .def("chains", bind(kernels.chains, chain_args))
      .def("timeline", bind(kernels.timeline, timeline_args));
  add_dense_kernels(module, kernels.dense, bind);
  parent.attr("instruction_sets")[name] = module;
}

}  // namespace

PYBIND11_MODULE(_trustgtn_cpu, m) {
  m.attr("instruction_sets") = py::dict();  // slowest first
  add_instruction_set(m, "baseline", baseline::kernels);
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  add_instruction_set(m, "avx2", avx2::kernels);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    add_instruction_set(m, "avx512", avx512::kernels);
#endif
}

}  // namespace trustgtn
