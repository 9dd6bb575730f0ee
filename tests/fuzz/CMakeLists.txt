# ./dev fuzz builds this with Clang and the sanitisers. The unit tests replay the corpus.
set(parsers ${PROJECT_SOURCE_DIR}/tests/unit/fuzz)
add_executable(fuzzer main.cpp ${parsers}/grpc_framing.cpp
  ${parsers}/job_socket.cpp ${parsers}/parsers.cpp ${parsers}/worker_messages.cpp)
target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests/unit)
target_link_libraries(fuzzer PRIVATE cotenant::config cotenant::grpc cotenant::ipc
  cotenant::job_registry cotenant::codecs cotenant::openai)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
