find_package(ONNX CONFIG REQUIRED)
find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime/core/session REQUIRED)

# ONNX Runtime is not linked: a program linked to one release refuses any other.
cotenant_engine(onnx)
target_include_directories(engine-onnx SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE})
target_link_libraries(engine-onnx PRIVATE cotenant::graph ONNX::onnx ONNX::onnx_proto ${CMAKE_DL_LIBS})
