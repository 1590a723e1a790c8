find_package(Catch2 3 REQUIRED)
include(Catch)

add_subdirectory(reference)
add_subdirectory(kernels)
add_subdirectory(harness)
add_subdirectory(cli)
add_subdirectory(simt)
