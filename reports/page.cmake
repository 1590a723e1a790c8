# Embeds the report page's sources in the C++ file that `page_sources` then names.

function(guardbit_read_page variable)
  set(text "")
  foreach(name IN LISTS ARGN)
    set(file "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page/${name}")
    file(READ "${file}" part)
    string(APPEND text "${part}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  endforeach()
  set(${variable} "${text}" PARENT_SCOPE)
endfunction()

guardbit_read_page(page_template page.html)
guardbit_read_page(page_style page.css)
guardbit_read_page(page_script common.js charts.js detail.js benchmarks.js matrix.js)
set(page_sources "${CMAKE_CURRENT_BINARY_DIR}/page_sources.cpp")
configure_file("${CMAKE_CURRENT_LIST_DIR}/page_sources.cpp.in" "${page_sources}" @ONLY)
