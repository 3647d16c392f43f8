# Machine code for A100 and H100, which the rest of their generations run too, and PTX for newer
# cards. The environment variable CUDAARCHS overrides this.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "No working nvcc: the cuda backend needs CUDA 12 or later on PATH or in CUDACXX")
endif()
enable_language(CUDA)

pybind11_add_module(_trustgtn_cuda NO_EXTRAS module.cpp kernels.cu dense.cu plan.cu)
set_target_properties(_trustgtn_cuda PROPERTIES
  CUDA_STANDARD 20
  CUDA_STANDARD_REQUIRED ON
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden)
target_include_directories(_trustgtn_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(_trustgtn_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
