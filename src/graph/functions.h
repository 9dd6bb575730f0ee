#pragma once

namespace onnx {
class ModelProto;
}

namespace cotenant::graph {

// Replaces each call of one of the model's own functions by what ONNX Runtime runs for it. Throws
// InputError where that is not certain.
void inline_functions(onnx::ModelProto& model);

}  // namespace cotenant::graph
