// Which instruction set the vectorised CPU loops use.
#pragma once

#include <string>

namespace guardbit {

/// The set in use, such as "AVX2": the best that this CPU has, or the one that the environment
/// variable GUARDBIT_CPU_TARGET names. It can move the last bits of a sum.
/// Throws std::invalid_argument, as the CPU kernels do, if the variable names no set that runs
/// here.
std::string cpu_target();

/// Whether that set is "AVX512BF16": AVX-512, with the products of simd/bf16.h.
bool has_bf16_products();

/// Reads that variable, if that has not been done. Every vectorised loop calls this first.
void select_cpu_target();

}  // namespace guardbit
