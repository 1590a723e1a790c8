# What `cmake --install` copies. In a wheel the prefix is the Python package's folder.

include(CMakePackageConfigHelpers)

set(folder lib/guardbit)  # All that is needed at run time; see harness/base/paths.h.
set(origin "$ORIGIN")
if(APPLE)
  set(origin @loader_path)
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

# A wheel lies beside its torch; any other install goes on using the one that it was built with.
cmake_path(GET LibTorch_c10 PARENT_PATH torch_lib)
if(SKBUILD)
  set(torch_lib "${origin}/../../../torch/lib")
  set(torch_root "\${PACKAGE_PREFIX_DIR}/../torch")
else()
  cmake_path(GET torch_lib PARENT_PATH torch_root)
endif()
set(run_path "${origin}" "${torch_lib}")
if(SKBUILD AND OpenMP_gomp_LIBRARY)
  # For a torch that has its own under another name, on a system that has none.
  file(REAL_PATH "${OpenMP_gomp_LIBRARY}" gomp)
  install(FILES "${gomp}" DESTINATION ${folder}/openmp RENAME libgomp.so.1)
  list(APPEND run_path "${origin}/openmp")
endif()
if(GUARDBIT_HAS_CUDA)
  list(APPEND run_path "${torch_lib}/../../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib")
endif()

# Installs a library or a program. The rest of the arguments are its run path.
function(guardbit_install target destination)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}")
  install(TARGETS ${target} DESTINATION ${destination})
  if(SKBUILD AND NOT APPLE)
    # Only the older kind of run path is inherited, by which the copied libraries find each other.
    set_property(TARGET ${target} APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
    # conda's compiler adds its own folder to every run path, and the install keeps that part.
    list(JOIN ARGN : path)
    set(file "\${CMAKE_INSTALL_PREFIX}/${destination}/$<TARGET_FILE_NAME:${target}>")
    install(CODE "file(RPATH_SET FILE \"${file}\" NEW_RPATH \"${path}\")")
  endif()
endfunction()

foreach(target guardbit guardbit-audit guardbit-bench guardbit_core guardbit_faults
    guardbit_harness guardbit_python guardbit_harness_cuda guardbit_kernels guardbit_kernels_cuda guardbit_zoo)
  if(TARGET ${target})
    guardbit_install(${target} ${folder} ${run_path})
  endif()
endforeach()

set(libraries benchmark::benchmark fmt::fmt hwy::hwy reproc reproc++)
if(TARGET pugixml::shared)  # pugixml::pugixml only stands for this or for the static one.
  list(APPEND libraries pugixml::shared)
endif()
foreach(library IN LISTS libraries)
  if(NOT TARGET ${library})
    continue()
  endif()
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${library}> DESTINATION ${folder}
      RENAME $<TARGET_SONAME_FILE_NAME:${library}>)
  endif()
endforeach()

install(DIRECTORY cases baselines DESTINATION ${folder}/guardbit-data
  FILES_MATCHING PATTERN *.json PATTERN faults EXCLUDE)

# With its source, from which users build an adapter for their own ggml.
install(DIRECTORY ggml DESTINATION ${folder}/guardbit-data)
if(TARGET guardbit_ggml)
  install(TARGETS guardbit_ggml DESTINATION ${folder})
endif()

if(SKBUILD)
  guardbit_install(guardbit_native . "${origin}/${folder}" "${origin}/../torch/lib")
  install(FILES "${PROJECT_BINARY_DIR}/python/site/_guardbit_build.py"
    DESTINATION "${SKBUILD_PLATLIB_DIR}")
else()
  install(CODE "
    set(bin \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin\")
    file(MAKE_DIRECTORY \"\${bin}\")
    file(CREATE_LINK ../${folder}/guardbit \"\${bin}/guardbit\" SYMBOLIC)")
endif()

if(NOT LibTorch_FOUND)
  return()
endif()

# The harness's functions take nlohmann's types, whose names hold its version.
get_target_property(json_folders nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
list(GET json_folders 0 json_folder)
install(DIRECTORY "${json_folder}/nlohmann" DESTINATION include/guardbit)
install(DIRECTORY ggml harness kernels reference reports DESTINATION include/guardbit
  FILES_MATCHING PATTERN *.h PATTERN latest EXCLUDE)

set(config "${PROJECT_BINARY_DIR}/package/guardbit-config")
configure_package_config_file(cmake/guardbit-config.cmake.in "${config}.cmake"
  INSTALL_DESTINATION lib/cmake/guardbit NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file("${config}-version.cmake" COMPATIBILITY SameMinorVersion)
install(FILES "${config}.cmake" "${config}-version.cmake" cmake/FindLibTorch.cmake
  DESTINATION lib/cmake/guardbit)
