# `cotenant run` becomes this program, so that a job's helper processes are small.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cotenant-run ${sources})
target_link_libraries(cotenant-run PRIVATE cotenant::job_protocol)
target_link_options(cotenant-run PRIVATE LINKER:--as-needed)
set_target_properties(cotenant-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(product cotenant-run)
