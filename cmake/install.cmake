# The programs go in bin/. Plug-ins and every library of the build environment that they load go in
# lib/cotenant/, so that an installation needs neither the checkout nor that environment.
set(private_libraries lib/cotenant)
set_target_properties(cotenant cotenant-run engine-onnx PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${private_libraries};$ORIGIN")

install(TARGETS cotenant cotenant-run engine-onnx
  RUNTIME_DEPENDENCY_SET loaded
  RUNTIME DESTINATION bin
  LIBRARY DESTINATION ${private_libraries})

# ONNX Runtime is opened by name while running, so no linker records that it is needed.
find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
add_library(onnxruntime SHARED IMPORTED)
file(REAL_PATH ${ONNXRUNTIME_LIBRARY} onnxruntime_file)
set_target_properties(onnxruntime PROPERTIES
  IMPORTED_LOCATION ${onnxruntime_file}
  IMPORTED_SONAME libonnxruntime.so.1)
install(IMPORTED_RUNTIME_ARTIFACTS onnxruntime
  RUNTIME_DEPENDENCY_SET loaded
  LIBRARY DESTINATION ${private_libraries})

cmake_path(GET onnxruntime_file PARENT_PATH environment_libraries)
# A library may also be found on the system, which is then not the copy that was built against.
install(RUNTIME_DEPENDENCY_SET loaded
  DIRECTORIES ${environment_libraries}
  POST_EXCLUDE_REGEXES "^/(usr/)?lib(64)?/"
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt)\\.so"
  LIBRARY DESTINATION ${private_libraries})
