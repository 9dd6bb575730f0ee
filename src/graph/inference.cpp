#include "graph/inference.h"

#include <onnx/shape_inference/implementation.h>

#include <algorithm>

namespace cotenant::graph {
namespace {

using Symbols = std::map<std::string, Dim>;

bool is_known_constant(const Value& value) {
  const auto is_constant = [](const Dim& element) { return element.constant().has_value(); };
  return value.elements && std::ranges::all_of(*value.elements, is_constant);
}

void add_constant(onnx::GraphProto& graph, const std::string& name, const Value& value) {
  onnx::TensorProto& tensor = *graph.add_initializer();
  tensor.set_name(name);
  tensor.set_data_type(value.type);
  for (const Dim& length : *value.shape) tensor.add_dims(*length.constant());
  for (const Dim& element : *value.elements) {
    if (value.type == kInt64) {
      tensor.add_int64_data(*element.constant());
    } else if (value.type == kFloat) {
      tensor.add_float_data(static_cast<float>(*element.constant()));
    } else {
      tensor.add_int32_data(static_cast<int32_t>(*element.constant()));
    }
  }
}

void add_input(onnx::GraphProto& graph, const std::string& name, const Value& value,
               Symbols& symbols) {
  onnx::ValueInfoProto& input = *graph.add_input();
  input.set_name(name);
  onnx::TypeProto_Tensor& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(value.type);
  if (!value.shape) return;
  onnx::TensorShapeProto& shape = *type.mutable_shape();
  for (const Dim& length : *value.shape) {
    if (length.constant()) {
      shape.add_dim()->set_dim_value(*length.constant());
    } else {
      const std::string symbol = std::to_string(length.hash());
      shape.add_dim()->set_dim_param(symbol);
      symbols[symbol] = length;
    }
  }
  if (is_known_constant(value)) add_constant(graph, name, value);
}

}  // namespace

// The node is made a graph of its own, since ONNX follows neither products of lengths nor most
// shape arithmetic. What the file says of its tensors' shapes is not trusted, and so not used.
std::vector<Value> infer_outputs(const Step& step) {
  std::vector<Value> outputs(step.node.outputs.size());
  if (!step.node.message) return outputs;
  onnx::GraphProto graph;
  onnx::NodeProto& node = *graph.add_node();
  node = *step.node.message;
  Symbols symbols;
  for (int i = 0; i < node.input_size(); ++i) {
    if (!step.has(i)) continue;
    if (step.in(i).type == kUnknownType) return outputs;
    node.set_input(i, "input " + std::to_string(i));
    add_input(graph, node.input(i), step.in(i), symbols);
  }
  try {
    onnx::shape_inference::InferShapes(&graph, {{node.domain(), step.node.opset}});
  } catch (const std::exception&) {
    return outputs;
  }

  uint64_t new_lengths = 0;
  for (const onnx::ValueInfoProto& inferred : graph.value_info()) {
    const auto name = std::ranges::find(step.node.outputs, inferred.name());
    if (name == step.node.outputs.end()) continue;
    Value& output = outputs[name - step.node.outputs.begin()];
    const onnx::TypeProto_Tensor& type = inferred.type().tensor_type();
    output.type = type.elem_type();
    if (!type.has_shape()) continue;
    Dims& shape = output.shape.emplace();
    for (const auto& length : type.shape().dim()) {
      const auto symbol = symbols.find(length.dim_param());
      if (length.has_dim_value() && length.dim_value() >= 0) {
        shape.emplace_back(length.dim_value());
      } else if (symbol != symbols.end()) {
        shape.push_back(symbol->second);
      } else {
        shape.push_back(Dim::unknown(id_of("inferred", step.serial) + new_lengths++, 0));
      }
    }
  }
  return outputs;
}

}  // namespace cotenant::graph
