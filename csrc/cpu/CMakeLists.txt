if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  set(openmp -l:libgomp.so.1)  # torch's runtime, not Clang's own: see parallel.h
else()
  find_package(OpenMP REQUIRED)
  set(openmp OpenMP::OpenMP_CXX)
endif()
pybind11_add_module(_trustgtn_cpu NO_EXTRAS module.cpp)

# The kernels are compiled once per instruction set, each time into a namespace of that name.
function(add_instruction_set name)
  add_library(${name} OBJECT kernels.cpp)
  target_compile_definitions(${name} PRIVATE TRUSTGTN_TARGET=${name})
  target_compile_options(${name} PRIVATE -Wall -Wextra -fno-math-errno -ffp-contract=fast ${ARGN})
  target_link_libraries(${name} PUBLIC ${openmp})
  target_link_libraries(_trustgtn_cpu PRIVATE ${name})
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
endif()
