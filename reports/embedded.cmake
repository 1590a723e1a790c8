# Embeds the report page's sources and the stand-alone programs' text in the C++ file that `embedded` then names.

function(guardbit_read_files variable)
  set(text "")
  foreach(name IN LISTS ARGN)
    set(file "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${name}")
    file(READ "${file}" part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  endforeach()
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

guardbit_read_files(page_template page/page.html)
guardbit_read_files(page_style page/page.css)
guardbit_read_files(page_script
  page/common.js page/charts.js page/detail.js page/benchmarks.js page/searches.js page/matrix.js)
guardbit_read_files(script_preamble script_preamble.py)
guardbit_read_files(ggml_program ggml_program.c.in)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp")
configure_file("${CMAKE_CURRENT_LIST_DIR}/embedded.cpp.in" "${embedded}" @ONLY)
