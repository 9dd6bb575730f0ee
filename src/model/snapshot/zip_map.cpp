#include "model/snapshot/zip_map.h"

#include <algorithm>

namespace cotenant {
namespace {

constexpr int kUsualOpset = 13;

onnx::NodeProto* producer_of(onnx::GraphProto& graph, const std::string& value) {
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (node.input_size() == 1 && node.output_size() == 1 && node.output(0) == value) return &node;
  }
  return nullptr;
}

// The nodes from the ZipMap that makes `output` to that output, last first. Empty if none does.
std::vector<onnx::NodeProto*> chain_to(onnx::GraphProto& graph, const std::string& output) {
  std::vector<onnx::NodeProto*> chain;
  onnx::NodeProto* node = producer_of(graph, output);
  while (node != nullptr && std::ssize(chain) < graph.node_size()) {
    chain.push_back(node);
    if (node->op_type() == "ZipMap" && node->domain() == "ai.onnx.ml") return chain;
    node = node->op_type() == "Identity" ? producer_of(graph, node->input(0)) : nullptr;
  }
  return {};
}

int readers_of(const onnx::GraphProto& graph, const std::string& value) {
  int64_t readers = 0;
  for (const onnx::NodeProto& node : graph.node())
    readers += std::ranges::count(node.input(), value);
  for (const onnx::ValueInfoProto& output : graph.output())
    readers += output.name() == value ? 1 : 0;
  return static_cast<int>(readers);
}

void describe_as_rows(onnx::ValueInfoProto& output, const onnx::NodeProto& zip_map) {
  int classes = 0;
  for (const onnx::AttributeProto& labels : zip_map.attribute()) {
    classes += labels.ints_size() + labels.strings_size();
  }
  onnx::TypeProto::Tensor& type = *output.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  type.mutable_shape()->add_dim();
  type.mutable_shape()->add_dim()->set_dim_value(classes);
}

void import_default_opset(onnx::ModelProto& model) {
  const auto is_default = [](const onnx::OperatorSetIdProto& opset) {
    return opset.domain().empty() || opset.domain() == "ai.onnx";
  };
  if (std::ranges::any_of(model.opset_import(), is_default)) return;
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain("");
  opset.set_version(kUsualOpset);
}

}  // namespace

void bypass_zip_maps(onnx::ModelProto& model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  for (onnx::ValueInfoProto& output : *graph.mutable_output()) {
    const std::vector<onnx::NodeProto*> chain = chain_to(graph, output.name());
    const auto is_shared = [&](const onnx::NodeProto* node) {
      return readers_of(graph, node->output(0)) > 1;
    };
    if (chain.empty() || std::ranges::any_of(chain, is_shared)) continue;
    describe_as_rows(output, *chain.back());
    for (onnx::NodeProto* node : chain) {
      node->set_op_type("Identity");
      node->clear_domain();
      node->clear_attribute();
      for (int i = graph.value_info_size() - 1; i >= 0; --i) {
        if (graph.value_info(i).name() == node->output(0))
          graph.mutable_value_info()->DeleteSubrange(i, 1);
      }
    }
    import_default_opset(model);
  }
}

}  // namespace cotenant
