# cotenant_precompiled(NAME [headers...])
#
# Parses cmake/precompiled.h and those headers once, for the targets that REUSE_FROM NAME. They must
# be compiled with NAME's options.
function(cotenant_precompiled name)
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE fmt::fmt Threads::Threads)
  target_precompile_headers(${name} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h ${ARGN})
endfunction()

# cotenant_library(NAME [link items...])
#
# Makes the library cotenant::NAME of the sources in the current folder. The remaining arguments go
# to target_link_libraries, and so state what the folder may depend on.
function(cotenant_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(cotenant_${name} STATIC ${sources})
  add_library(cotenant::${name} ALIAS cotenant_${name})
  target_include_directories(cotenant_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(cotenant_${name} ${ARGN})
  target_link_libraries(cotenant_${name} PRIVATE fmt::fmt Threads::Threads)
  target_precompile_headers(cotenant_${name} REUSE_FROM precompiled)
  set_property(GLOBAL APPEND PROPERTY COTENANT_LIBRARIES cotenant::${name})
endfunction()

# cotenant_engine(NAME)
#
# Makes the plug-in lib/cotenant/engine-NAME.so, the target engine-NAME, of the current folder's
# sources. It exports only what those mark as visible.
function(cotenant_engine name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_library(engine-${name} MODULE ${sources})
  target_link_options(engine-${name} PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
  set_target_properties(engine-${name} PROPERTIES
    PREFIX ""
    CXX_VISIBILITY_PRESET hidden
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/cotenant)
  add_dependencies(product engine-${name})
endfunction()

# Links a program to every library. The linker keeps only what the program uses.
# Further arguments name libraries to leave out.
function(cotenant_link_all target)
  get_property(libraries GLOBAL PROPERTY COTENANT_LIBRARIES)
  foreach(left_out IN LISTS ARGN)
    list(FILTER libraries EXCLUDE REGEX "[_:]${left_out}$")
  endforeach()
  target_link_libraries(${target} PRIVATE ${libraries})
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endfunction()

# Sets `out` to the names of the current folder's subfolders that hold C++ sources.
function(cotenant_source_folders out)
  file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.cpp)
  list(TRANSFORM folders REPLACE "/.*" "")
  list(REMOVE_DUPLICATES folders)
  set(${out} ${folders} PARENT_SCOPE)
endfunction()
