#include "graph/functions.h"

#include <onnx/inliner/inliner.h>
#include <onnx/onnx_pb.h>

#include <algorithm>

#include "util/error.h"

namespace cotenant::graph {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

void add_defaults(onnx::NodeProto& call, const onnx::FunctionProto& function) {
  for (const onnx::AttributeProto& usual : function.attribute_proto()) {
    const auto given =
        std::ranges::find(call.attribute(), usual.name(), &onnx::AttributeProto::name);
    if (given == call.attribute().end()) {
      *call.add_attribute() = usual;
    } else if (!given->ref_attr_name().empty()) {
      throw InputError("it is not certain which '{:.200}' its function '{:.200}' gets",
                       usual.name(), function.name());
    }
  }
}

// ONNX's inliner drops an attribute that a call leaves to the function's default.
void add_defaults(Nodes& nodes, const onnx::ModelProto& model) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) add_defaults(*attribute.mutable_g()->mutable_node(), model);
    }
    for (const onnx::FunctionProto& function : model.functions()) {
      if (function.name() == node.op_type() && function.domain() == node.domain() &&
          function.overload() == node.overload()) {
        add_defaults(node, function);
      }
    }
  }
}

}  // namespace

void inline_functions(onnx::ModelProto& model) {
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    const std::string& domain = function.domain();
    if (domain.empty() || domain.starts_with("ai.onnx") || domain.starts_with("com.microsoft")) {
      throw InputError("ONNX Runtime may run an operator of its own for the function '{:.200}'",
                       function.name());
    }
    add_defaults(*function.mutable_node(), model);
  }
  add_defaults(*model.mutable_graph()->mutable_node(), model);
  try {
    onnx::inliner::InlineLocalFunctions(model);
  } catch (const std::exception& error) {
    throw InputError("its functions cannot be inlined: {}", error.what());
  }
}

}  // namespace cotenant::graph
