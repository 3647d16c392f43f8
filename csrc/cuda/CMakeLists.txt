# setup_cuda.py chooses the compiler, and names the architectures of the GPUs that it finds.
if(NOT CMAKE_CUDA_ARCHITECTURES)
  # Machine code from Turing to Blackwell, and PTX for later cards. Blackwell's is assembled from
  # Hopper's PTX, which takes a tenth of the time of compiling the source again.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  foreach(blackwell IN ITEMS 100 120)
    add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90,code=sm_${blackwell}>)
  endforeach()
endif()
enable_language(CUDA)

pybind11_add_module(_trustgtn_cuda NO_EXTRAS module.cpp kernels.cu dense.cu plan.cu timeline.cu)
set_target_properties(_trustgtn_cuda PROPERTIES
  CUDA_STANDARD 20
  CUDA_STANDARD_REQUIRED ON
  CUDA_RUNTIME_LIBRARY Static
  CUDA_VISIBILITY_PRESET hidden)
target_include_directories(_trustgtn_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(_trustgtn_cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--threads=0>)
