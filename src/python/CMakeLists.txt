# The packages that run in the user's interpreter. They lie in lib/cotenant/python/.
set(private_folder ${PROJECT_BINARY_DIR}/lib/cotenant)
file(MAKE_DIRECTORY ${private_folder})
file(RELATIVE_PATH sources ${private_folder} ${CMAKE_CURRENT_SOURCE_DIR})
file(CREATE_LINK ${sources} ${private_folder}/python SYMBOLIC)

install(DIRECTORY ./ DESTINATION lib/cotenant/python
  FILES_MATCHING PATTERN *.py PATTERN *.txt
  PATTERN CMakeLists.txt EXCLUDE PATTERN __pycache__ EXCLUDE)
