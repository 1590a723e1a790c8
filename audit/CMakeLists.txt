add_subdirectory(kernels)

# `guardbit audit` becomes this program.
add_executable(guardbit-audit auditor.cpp table.cpp main.cpp)
target_link_libraries(guardbit-audit PRIVATE guardbit_harness guardbit_zoo CLI11::CLI11 fmt::fmt Threads::Threads)
target_compile_definitions(guardbit-audit PRIVATE GUARDBIT_AUDIT_KERNELS="$<TARGET_FILE_NAME:guardbit_zoo>")
# The workers do the work, so optimising would only slow the build.
target_compile_options(guardbit-audit PRIVATE -O0)
set_target_properties(guardbit-audit PROPERTIES UNITY_BUILD ON)
