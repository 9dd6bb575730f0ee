# Only the headers: the driver and NVML are loaded while running.
find_path(CUDA_HEADERS cudaTypedefs.h
  PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include REQUIRED)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_HEADERS})

cotenant_library(cuda PUBLIC cotenant::tensor cotenant::util PRIVATE cuda_headers ${CMAKE_DL_LIBS})
