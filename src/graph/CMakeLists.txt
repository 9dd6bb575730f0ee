find_package(ONNX CONFIG REQUIRED)
cotenant_library(graph PUBLIC cotenant::tensor PRIVATE ONNX::onnx ONNX::onnx_proto)
