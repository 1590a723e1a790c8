# What decides a verdict, apart from all that takes a time, so that tests can feed it samples.
add_library(guardbit_gate STATIC gate.cpp report.cpp statistics.cpp)
target_link_libraries(guardbit_gate PUBLIC guardbit_harness fmt::fmt)

file(GLOB ops CONFIGURE_DEPENDS ops/*.cpp)
add_executable(guardbit-bench
  main.cpp command.cpp contender.cpp machine.cpp race.cpp selection.cpp stopwatch.cpp workloads.cpp ${ops})
target_link_libraries(guardbit-bench PRIVATE
  guardbit_gate benchmark::benchmark CLI11::CLI11 guardbit_faults)
target_link_options(guardbit-bench PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--no-as-needed>")

# Parsing headers costs more than compiling this code, and option parsing is not worth optimising.
set_target_properties(guardbit_gate guardbit-bench PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 VISIBILITY_INLINES_HIDDEN ON)
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O0)
