# Runs the CUDA kernels' source on the CPU. See docs/cuda.md.

find_package(Boost CONFIG REQUIRED COMPONENTS context)
include("${PROJECT_SOURCE_DIR}/kernels/cuda/sources.cmake")

add_library(simt_emulator OBJECT block.cpp instructions.cpp runtime.cpp)
target_link_libraries(simt_emulator PUBLIC guardbit_kernels Boost::context)
set_target_properties(simt_emulator PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Puts the headers in shadow/ in place of the real ones.
function(simt_compile_as_kernel target)
  target_include_directories(${target} BEFORE PRIVATE shadow)
  target_compile_options(${target} PRIVATE -fno-strict-aliasing)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()

# Each .cu file is compiled as C++, through a file that includes it.
set(kernels "")
foreach(source IN LISTS GUARDBIT_CUDA_DEVICE_SOURCES)
  cmake_path(GET source STEM stem)
  set(wrapper "${CMAKE_CURRENT_BINARY_DIR}/simt_${stem}.cpp")
  file(CONFIGURE OUTPUT "${wrapper}"
    CONTENT "#include \"${source}\"  // NOLINT(bugprone-suspicious-include)\n")
  add_library(simt_${stem} OBJECT "${wrapper}")
  simt_compile_as_kernel(simt_${stem})
  list(APPEND kernels simt_${stem})
endforeach()

add_library(guardbit_simt SHARED)
target_link_libraries(guardbit_simt PRIVATE guardbit_cuda_glue simt_emulator ${kernels})

# Adds a test in which `guardbit run` must exit with `want`. Further arguments set variables.
function(simt_test name library tier filter gpu order want)
  add_test(NAME simt/${name} COMMAND "${CMAKE_COMMAND}"
    "-DGUARDBIT=$<TARGET_FILE:guardbit>" "-DLIBRARY=$<TARGET_FILE:${library}>" "-DFILTER=${filter}"
    "-DOUT=${CMAKE_CURRENT_BINARY_DIR}/out/${name}" -DTIER=${tier} -DWANT=${want}
    -P "${CMAKE_CURRENT_SOURCE_DIR}/run_cases.cmake")
  set_tests_properties(simt/${name} PROPERTIES LABELS simt
    ENVIRONMENT "GUARDBIT_SIMT_GPU=${gpu};GUARDBIT_SIMT_ORDER=${order};${ARGN}")
endfunction()

# The nightly cases are slow, and test host code that no order affects, so each set of kernels runs them once.
simt_test(hopper-forward guardbit_simt nightly "*" hopper forward 0)
simt_test(hopper-tuned-reverse guardbit_simt nightly "*" hopper reverse 0 GUARDBIT_CUDA_TUNED=1)
simt_test(turing-shuffled guardbit_simt quick "*" turing shuffled 0)
simt_test(ampere-reverse guardbit_simt quick "expert_matmul/*" ampere reverse 0)
simt_test(hopper-tuned-forward guardbit_simt quick "expert_matmul/*" hopper forward 0 GUARDBIT_CUDA_TUNED=1)
simt_test(rounded-codes guardbit_simt quick "*/rounded-codes*" hopper shuffled 0 GUARDBIT_CUDA_ROUND_CODES=1)
# It needs its rounding point.
simt_test(rounded-codes-unstated guardbit_simt quick "*/exact-codes/*" hopper forward 1 GUARDBIT_CUDA_ROUND_CODES=1)

# Breaks one place in the real source of a kernel. Cases that pass above must then fail.
function(simt_mutant name file from to filter order)
  set(source "${PROJECT_SOURCE_DIR}/kernels/${file}")
  set(mutated "${CMAKE_CURRENT_BINARY_DIR}/mutants/${name}.cpp")
  add_custom_command(OUTPUT "${mutated}" DEPENDS "${source}" mutate.cmake VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DSOURCE=${source}" "-DOUTPUT=${mutated}" "-DFROM=${from}"
            "-DTO=${to}" -P "${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake")
  cmake_path(GET file STEM stem)
  list(REMOVE_ITEM kernels simt_${stem})
  add_library(simt_${name} MODULE "${mutated}")
  simt_compile_as_kernel(simt_${name})
  target_link_libraries(simt_${name} PRIVATE guardbit_cuda_glue simt_emulator ${kernels})
  set_target_properties(simt_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/mutants")
  simt_test(${name} simt_${name} quick "${filter}" hopper ${order} 1)
endfunction()

simt_mutant(removed-barrier moe/cuda_tensor_product.cu
  "sync_block()" "void()" "expert_matmul/edges/float16/*K=712" forward)
simt_mutant(removed-wait moe/cuda_tensor_product.cu
  "wait_copies<kAhead - 1>()" "void()" "expert_matmul/edges/float16/*K=712" reverse)
simt_mutant(removed-tail-guard lm_head/cuda_softmax.cu
  "load8(logits, first, tile.columns," "load8(logits, first, tile.stride,"
  "lm_head/edges/float32/*V=511*" forward)

add_executable(simt_tests emulator_test.cpp kernels_test.cpp)
simt_compile_as_kernel(simt_tests)
target_link_libraries(simt_tests PRIVATE
  guardbit_cuda_glue simt_emulator ${kernels} Catch2::Catch2WithMain)
catch_discover_tests(simt_tests TEST_PREFIX simt/ DISCOVERY_MODE PRE_TEST PROPERTIES LABELS simt)
