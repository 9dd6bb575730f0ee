find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(cotenant ${sources})
cotenant_link_all(cotenant graph)  # Only workers analyse a model's graph.
target_precompile_headers(cotenant REUSE_FROM precompiled)
target_link_libraries(cotenant PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# jemalloc gives free memory back by itself; see allocator.cpp. A sanitizer has its own allocator.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  find_library(JEMALLOC_LIBRARY jemalloc REQUIRED)
  target_link_libraries(cotenant PRIVATE ${JEMALLOC_LIBRARY})
endif()
target_compile_definitions(cotenant PRIVATE COTENANT_VERSION="${PROJECT_VERSION}")
# With -fPIE the precompiled header would go unused.
set_target_properties(cotenant PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(cotenant PRIVATE -fPIC)
set_target_properties(cotenant PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(product cotenant)
