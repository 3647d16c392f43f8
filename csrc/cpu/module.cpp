// _trustgtn_cpu: a submodule of kernels for each instruction set that this processor can run.
#include "common/bind.h"
#include "cpu/kernels.h"

namespace trustgtn {
namespace {

Dropout dropout(const Fields& f) { return {.rate = f["rate"], .seed = f["seed"]}; }

ActivateArgs activate_args(const Fields& f) {
  return {.rows = f["rows"],
          .width = f["width"],
          .dropout = dropout(f),
          .x = f["x"],
          .grad = f["grad"],
          .out = f["out"]};
}

MixArgs mix_args(const Fields& f) {
  return {.rows = f["rows"],
          .width = f["width"],
          .gamma = f["gamma"],
          .normalize = f["normalize"],
          .x = f["x"],
          .y = f["y"],
          .out = f["out"]};
}

MixArgs mix_backward_args(const Fields& f) {
  MixArgs a = mix_args(f);
  a.grad = f["grad"];
  a.d_x = f["d_x"];
  a.d_y = f["d_y"];
  return a;
}

HeadArgs head_args(const Fields& f) {
  return {.pairs = f["pairs"],
          .num_nodes = f["num_nodes"],
          .num_features = f["num_features"],
          .width = f["width"],
          .levels = f["levels"],
          .dropout = dropout(f),
          .source = f["source"],
          .target = f["target"],
          .nodes = f["nodes"],
          .features = f["features"],
          .feature_weight = f["feature_weight"],
          .weight = f["weight"],
          .hidden = f["hidden"],
          .logits = f["logits"]};
}

HeadArgs head_backward_args(const Fields& f) {
  HeadArgs a = head_args(f);
  a.grad = f["grad"];
  a.d_hidden = f["d_hidden"];
  a.d_nodes = f["d_nodes"];
  a.d_weights = f["d_weights"];
  a.parts = f["parts"];
  return a;
}

template <class Args>
auto bind(void (*kernel)(const Args&, int), Args (*read)(const Fields&)) {
  return [=](int threads, const py::kwargs& given) {
    const Args args = read({given});
    const py::gil_scoped_release release;
    kernel(args, threads);
  };
}

void add_instruction_set(py::module_& parent, const char* name, const Kernels& kernels) {
  parent.attr("instruction_sets")[name] =
      parent.def_submodule(name)
          .def("spmm", bind(kernels.spmm, spmm_args))
          .def("row_sum", bind(kernels.row_sum, row_sum_args))
          .def("chains", bind(kernels.chains, chain_args))
          .def("activate", bind(kernels.activate, activate_args))
          .def("mix", bind(kernels.mix, mix_args))
          .def("mix_backward", bind(kernels.mix_backward, mix_backward_args))
          .def("head", bind(kernels.head, head_args))
          .def("head_backward", bind(kernels.head_backward, head_backward_args));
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
