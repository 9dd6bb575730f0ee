add_library(fake-operators MODULE operators.cpp)
target_include_directories(fake-operators SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
set_target_properties(fake-operators PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-gpu)
add_dependencies(fake-gpu fake-operators)
