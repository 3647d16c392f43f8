// Compiled once per instruction set. Everything it instantiates is static or in that set's
// namespace, so the linker can never hand AVX-512 code to an older processor.
#include "cpu/kernels.h"

#include "cpu/chains.h"
#include "cpu/dense.h"
#include "cpu/head.h"
#include "cpu/spmm.h"

namespace trustgtn::TRUSTGTN_ISA {

const Kernels kernels = {spmm, row_sum, chains, activate, mix, mix_backward, head, head_backward};

}  // namespace trustgtn::TRUSTGTN_ISA
