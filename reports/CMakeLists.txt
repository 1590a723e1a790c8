# Results as text, JUnit, Markdown and a page. Its objects become part of the harness's library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
include(embedded.cmake)
add_library(guardbit_reports OBJECT ${sources} "${embedded}")
guardbit_unity_by_folder(guardbit_reports "${embedded}")
target_compile_definitions(guardbit_reports PRIVATE GUARDBIT_VERSION="${PROJECT_VERSION}")
target_link_libraries(guardbit_reports PRIVATE
  fmt::fmt nlohmann_json::nlohmann_json pantor::inja pugixml::pugixml)
