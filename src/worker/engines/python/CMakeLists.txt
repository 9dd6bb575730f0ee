# Python is not linked: each model runs in the user's interpreter, as a child of the worker.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(engine-python MODULE ${sources})
target_link_libraries(engine-python PRIVATE cotenant::tensor)
target_link_options(engine-python PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
set_target_properties(engine-python PROPERTIES
  PREFIX ""
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cotenant)
add_dependencies(product engine-python)
