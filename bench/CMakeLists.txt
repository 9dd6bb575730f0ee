# The C++ sources of each folder are one program: target bench-FOLDER, file build/bench/FOLDER.
cotenant_source_folders(benchmarks)
foreach(name IN LISTS benchmarks)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(bench-${name} ${sources})
  set_target_properties(bench-${name} PROPERTIES OUTPUT_NAME ${name})
  target_include_directories(bench-${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  cotenant_link_all(bench-${name})
endforeach()
