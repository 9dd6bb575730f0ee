# The programs go in bin/. Plug-ins and every library of the build environment that they load go in
# lib/cotenant/, so that an installation needs neither the checkout nor that environment.
set(private_libraries lib/cotenant)

find_library(ONNXRUNTIME_LIBRARY onnxruntime REQUIRED)
file(REAL_PATH ${ONNXRUNTIME_LIBRARY} onnxruntime_file)
cmake_path(GET onnxruntime_file PARENT_PATH environment_libraries)

# Without this, CMake 4.3 and later warn of each library whose search path ends in a slash.
install(CODE "if(POLICY CMP0207)\n  cmake_policy(SET CMP0207 NEW)\nendif()")

get_target_property(products product MANUALLY_ADDED_DEPENDENCIES)
foreach(target IN LISTS products)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    set(folder bin)
    set(search_path "$ORIGIN/../${private_libraries}")
  elseif(type MATCHES "^(MODULE|SHARED)_LIBRARY$")
    set(folder ${private_libraries})
    set(search_path "$ORIGIN")
  else()
    continue()
  endif()
  # One that is built with its final search path, as the launch gate is, finds its own libraries.
  get_target_property(self_contained ${target} BUILD_WITH_INSTALL_RPATH)
  if(self_contained)
    get_target_property(search_path ${target} INSTALL_RPATH)
    install(TARGETS ${target} DESTINATION ${folder})
  else()
    # A search path that CMake pads, to change it later, includes the current folder.
    set_target_properties(${target} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH "${search_path};${environment_libraries}")
    install(TARGETS ${target} RUNTIME_DEPENDENCY_SET loaded DESTINATION ${folder})
  endif()
  if(NOT search_path)
    set(search_path "")
  endif()
  # The compiler adds its environment to every search path.
  install(CODE "file(RPATH_SET NEW_RPATH [[${search_path}]]
    FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${folder}/$<TARGET_FILE_NAME:${target}>\")")
endforeach()

# ONNX Runtime is opened by name while running, so no linker records that it is needed.
add_library(onnxruntime SHARED IMPORTED)
set_target_properties(onnxruntime PROPERTIES
  IMPORTED_LOCATION ${environment_libraries}/libonnxruntime.so.1
  IMPORTED_SONAME libonnxruntime.so.1)
install(IMPORTED_RUNTIME_ARTIFACTS onnxruntime
  RUNTIME_DEPENDENCY_SET loaded
  LIBRARY DESTINATION ${private_libraries})

# A library may also be found on the system, which is then not the copy that was built against.
install(RUNTIME_DEPENDENCY_SET loaded
  DIRECTORIES ${environment_libraries}
  POST_EXCLUDE_REGEXES "^/(usr/)?lib(64)?/"
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|pthread|resolv|rt)\\.so"
  LIBRARY DESTINATION ${private_libraries})

# The LibTorch plug-in's sources, to build it against another PyTorch.
install(FILES src/worker/engines/plugin.h src/worker/engines/settings.h
  DESTINATION share/cotenant/worker/engines)
install(DIRECTORY src/worker/engines/torch DESTINATION share/cotenant/worker/engines
  PATTERN __pycache__ EXCLUDE)
install(PROGRAMS packaging/build_torch.sh DESTINATION bin RENAME cotenant-build-torch)

install(FILES CHANGELOG.md CONTRIBUTING.md LICENSE README.md DESTINATION share/doc/cotenant)
install(DIRECTORY docs examples DESTINATION share/doc/cotenant)

# These are written while installing: one by the installed program, and one with its path.
install(CODE "set(unit_template [[${PROJECT_SOURCE_DIR}/packaging/cotenant.service.in]])")
install(CODE [[
  set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  set(bash_file "${root}/share/bash-completion/completions/cotenant")
  set(zsh_file "${root}/share/zsh/site-functions/_cotenant")
  foreach(shell bash zsh)
    execute_process(COMMAND "${root}/bin/cotenant" completion ${shell}
      OUTPUT_VARIABLE script COMMAND_ERROR_IS_FATAL ANY)
    file(WRITE "${${shell}_file}" "${script}")
  endforeach()
  string(REPLACE "%" "%%" prefix "${CMAKE_INSTALL_PREFIX}")
  configure_file("${unit_template}" "${root}/lib/systemd/system/cotenant.service" @ONLY)
]])
