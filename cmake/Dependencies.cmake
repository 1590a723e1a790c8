# Each library is the installed one if there is one, and else is fetched at the version tested.

include(FetchContent)

set(GUARDBIT_ARCHIVES "$ENV{GUARDBIT_ARCHIVES}" CACHE PATH
  "A folder whose archives, such as fmt.tar.gz, are used in place of downloads")

# Sets `source` to what FetchContent is to take.
function(guardbit_source name url sha256)
  file(GLOB own "${GUARDBIT_ARCHIVES}/${name}.tar.*")
  if(GUARDBIT_ARCHIVES AND own)
    set(source URL "${own}" PARENT_SCOPE)
  else()
    set(source URL "${url}" URL_HASH SHA256=${sha256} PARENT_SCOPE)
  endif()
endfunction()

# The rest of the arguments are find_package's.
function(guardbit_library name url sha256)
  guardbit_source(${name} "${url}" ${sha256})
  FetchContent_Declare(${name} SYSTEM ${source}
    FIND_PACKAGE_ARGS ${ARGN})
  FetchContent_MakeAvailable(${name})
  string(TOLOWER ${name} lower)
  set(${name}_SOURCE_DIR "${${lower}_SOURCE_DIR}" PARENT_SCOPE)
endfunction()

# For a library of headers, which lie in `folder` of its archive. Its own build is never run.
function(guardbit_headers name target folder url sha256)
  guardbit_source(${name} "${url}" ${sha256})
  FetchContent_Declare(${name} ${source} SOURCE_SUBDIR no-build
    FIND_PACKAGE_ARGS ${ARGN})
  FetchContent_MakeAvailable(${name})
  if(NOT TARGET ${target})
    string(TOLOWER ${name} name)
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${${name}_SOURCE_DIR}/${folder}")
  endif()
endfunction()

find_package(Threads REQUIRED)

guardbit_headers(Boost Boost::headers .
  https://archives.boost.io/release/1.91.0/source/boost_1_91_0.tar.bz2
  de5e6b0e4913395c6bdfa90537febd9028ea4c0735d2cdb0cd9b45d5f51264f5 1.74 CONFIG)
guardbit_headers(CLI11 CLI11::CLI11 include
  https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
  46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da 2 CONFIG)
guardbit_headers(Eigen3 Eigen3::Eigen .
  https://gitlab.com/libeigen/eigen/-/archive/5.0.1/eigen-5.0.1.tar.gz
  e9c326dc8c05cd1e044c71f30f1b2e34a6161a3b6ecf445d56b53ff1669e3dec CONFIG)
guardbit_headers(nlohmann_json nlohmann_json::nlohmann_json include
  https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187 3.11 CONFIG)
guardbit_headers(inja pantor::inja include
  https://github.com/pantor/inja/archive/v3.5.0.tar.gz
  a5f0266673c59028eab6ceeddd8b862c70abfeb32fb7a5387c16bf46f3269ab2 3.5 CONFIG)
guardbit_headers(xxHash xxHash::headers .
  https://github.com/Cyan4973/xxHash/archive/v0.8.3.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80 MODULE)

# Of what is fetched only the library is built, and nothing is installed.
set(REPROC++ ON CACHE BOOL "")
foreach(option
    BENCHMARK_ENABLE_INSTALL BENCHMARK_ENABLE_TESTING BENCHMARK_ENABLE_WERROR FMT_INSTALL
    HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS PUGIXML_INSTALL
    REPROC_INSTALL)
  set(${option} OFF CACHE BOOL "")
endforeach()

if(LibTorch_FOUND)
  guardbit_library(benchmark
    https://github.com/google/benchmark/archive/v1.9.5.tar.gz
    9631341c82bac4a288bef951f8b26b41f69021794184ece969f8473977eaa340 1.9 CONFIG)
endif()
guardbit_library(fmt
  https://github.com/fmtlib/fmt/archive/12.2.0.tar.gz
  8b852bb5aa6e7d8564f9e81394055395dd1d1936d38dfd3a17792a02bebd7af0 11 CONFIG)
guardbit_library(hwy
  https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c 1.2 CONFIG)
guardbit_library(pugixml
  https://github.com/zeux/pugixml/archive/v1.15.tar.gz
  b39647064d9e28297a34278bfb897092bf33b7c487906ddfc094c9e8868bddcb 1.11 CONFIG)
guardbit_library(reproc++
  https://github.com/DaanDeMeyer/reproc/archive/14.2.8.tar.gz
  27c3b452bfc419a2deda23969aa10c77909c4ff9e71c549eb65d09ae6aa7aa32 14 CONFIG)

# LibTorch's headers hold another version of {fmt}, and ours must be found first.
if(fmt_SOURCE_DIR)
  set(fmt_folder "${fmt_SOURCE_DIR}/include")
else()
  get_target_property(fmt_folder fmt::fmt INTERFACE_INCLUDE_DIRECTORIES)
endif()
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/first")
file(CREATE_LINK "${fmt_folder}/fmt" "${PROJECT_BINARY_DIR}/first/fmt" SYMBOLIC)
include_directories(BEFORE SYSTEM "${PROJECT_BINARY_DIR}/first")

# Highway gives its target this name only when it is installed.
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
