// Fills the kernels' argument structs from Python keywords. Tensors are read through data_ptr(),
// so nothing links against libtorch; the Python callers guarantee shapes, dtypes and contiguity.
#pragma once

#include <pybind11/pybind11.h>

#include <type_traits>
#include <unordered_map>

#include "common/chains.h"
#include "common/spmm.h"

namespace trustgtn {

namespace py = pybind11;

// The Python string for a literal, made and hashed once, since a launch reads dozens.
inline py::handle interned(const char* literal) {
  static std::unordered_map<const char*, py::handle> strings;  // guarded by the interpreter's lock
  py::handle& string = strings[literal];
  if (!string && !(string = PyUnicode_InternFromString(literal))) throw py::error_already_set();
  return string;
}

// A Python value that converts to whichever field it initialises.
struct Field {
  py::object value;

  Field operator[](const char* attribute) const {
    return {py::getattr(value, interned(attribute))};
  }

  py::object call(const char* method) const {
    PyObject* result = PyObject_CallMethodNoArgs(value.ptr(), interned(method).ptr());
    if (!result) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
  }

  int64_t rows() const { return (*this)["shape"].value.cast<py::tuple>()[0].cast<int64_t>(); }

  template <class T>
  operator T() const {
    if constexpr (std::is_pointer_v<T>) {
      if (value.is_none()) return nullptr;
      return reinterpret_cast<T>(call("data_ptr").cast<uintptr_t>());
    } else if constexpr (std::is_enum_v<T>) {
      return static_cast<T>(value.cast<int>());
    } else {
      return value.cast<T>();
    }
  }
};

struct Fields {
  const py::kwargs& given;

  // A keyword that is left out is None: a null pointer, and an error for any other field.
  Field operator[](const char* name) const {
    PyObject* value = PyDict_GetItem(given.ptr(), interned(name).ptr());
    return {py::reinterpret_borrow<py::object>(value ? value : Py_None)};
  }
};

inline Side side(const Field& f) {
  return {.chunks = f["chunks"],
          .hubs = f["hubs"],
          .neighbor = f["neighbor"],
          .relation = f["relation"],
          .weight = f["weight"],
          .scale = f["scale"],
          .num_chunks = f["chunks"].rows(),
          .num_hubs = f["hubs"].rows()};
}

inline SpmmArgs spmm_args(const Fields& f) {
  return {.side = side(f["side"]),
          .dtype = f["dtype"],
          .relations = f["relations"],
          .channels = f["channels"],
          .width = f["width"],
          .gathered = f["gathered"],
          .relation_weight = f["relation_weight"],
          .gate_weight = f["gate_weight"],
          .row_score = f["row_score"],
          .neighbor_score = f["neighbor_score"],
          .rotation = f["rotation"],
          .out = f["out"],
          .slots = f["slots"],
          .x = f["x"],
          .d_score = f["d_score"],
          .parts = f["parts"]};
}

inline Sums sums(const Field& pair) {
  if (pair.value.is_none()) return {};
  const auto tensors = pair.value.cast<py::tuple>();
  return {.out = Field{tensors[0]}, .slots = Field{tensors[1]}};
}

inline ByRelation by_relation(const Field& f) {
  if (f.value.is_none()) return {};
  return {.chunks = f["chunks"],
          .hubs = f["hubs"],
          .edges = f["edges"],
          .num_chunks = f["chunks"].rows(),
          .num_hubs = f["hubs"].rows()};
}

inline GradientArgs gradient_args(const Fields& f) {
  return {.by_target = side(f["by_target"]),
          .position = f["position"],
          .by_relation = by_relation(f["by_relation"]),
          .d_source_score = sums(f["d_source_score"]),
          .d_target_score = sums(f["d_target_score"]),
          .d_relation_weight = sums(f["d_relation_weight"]),
          .d_gate_weight = sums(f["d_gate_weight"]),
          .d_phase = sums(f["d_phase"])};
}

inline RotationArgs rotation_args(const Fields& f) {
  return {.size = f["size"], .half = f["half"], .phase = f["phase"], .out = f["out"]};
}

inline BackwardArgs backward_args(const Fields& f) { return {spmm_args(f), gradient_args(f)}; }

inline ChainArgs chain_args(const Fields& f) {
  return {.offsets = f["offsets"],
          .neighbor = f["neighbor"],
          .steps = f["steps"],
          .node_weight = f["node_weight"],
          .source = f["source"],
          .target = f["target"],
          .order = f["order"],
          .tables = f["tables"],
          .nodes = f["nodes"],
          .pairs = f["pairs"],
          .relations = f["relations"],
          .out = f["out"]};
}

}  // namespace trustgtn
