file(GLOB sources CONFIGURE_DEPENDS *.cpp ops/*.cpp)
add_library(guardbit_reference STATIC ${sources})
target_link_libraries(guardbit_reference PRIVATE Eigen3::Eigen)
