#include "repository/config_reply.h"

#include <algorithm>

#include "model_config.pb.h"
#include "repository/message_json.h"
#include "util/url.h"
#include "worker/engines/table.h"

namespace cotenant {
namespace {

namespace pb = google::protobuf;

// Those that are served, each with what else the file says of it.
template <typename Message>
void complete(pb::RepeatedPtrField<Message>& listed, const std::vector<TensorSpec>& served,
              bool has_batch_axis) {
  pb::RepeatedPtrField<Message> tensors;
  for (const TensorSpec& spec : served) {
    // An optional input that is not listed stands for a weight.
    const auto is_this = [&](const Message& written) { return written.name() == spec.name; };
    if (spec.optional && std::ranges::none_of(listed, is_this)) continue;
    Message& tensor = *tensors.Add();
    for (const Message& written : listed) {
      if (is_this(written)) tensor = written;
    }
    tensor.set_name(spec.name);
    tensor.set_data_type(static_cast<inference::DataType>(spec.type));
    const int skipped = has_batch_axis && !spec.shape.empty() ? 1 : 0;
    tensor.mutable_dims()->Assign(spec.shape.begin() + skipped, spec.shape.end());
    if constexpr (std::is_same_v<Message, inference::ModelInput>)
      tensor.set_optional(spec.optional);
  }
  listed.Swap(&tensors);
}

void fill(const ServedModel& model, inference::ModelConfig& reply) {
  if (model.declaration != nullptr) {
    check(reply.ParseFromString(model.declaration->message), "a declaration holds a configuration");
  }
  reply.set_name(model.name);
  if (reply.parameters().contains("upstream")) {
    inference::ModelParameter& upstream = (*reply.mutable_parameters())["upstream"];
    upstream.set_string_value(redacted_url(upstream.string_value()));
  }
  if (reply.platform().empty() && reply.backend() != model.platform) {
    reply.set_platform(model.platform);
  }
  const EngineManifest* engine = find_engine(model.platform);
  if (reply.backend().empty() && engine != nullptr) reply.set_backend(engine->backend);
  if (!reply.has_version_policy()) {
    reply.mutable_version_policy()->mutable_latest()->set_num_versions(1);
  }
  reply.set_max_batch_size(model.max_batch_size);
  complete(*reply.mutable_input(), model.signature.inputs, model.max_batch_size > 0);
  complete(*reply.mutable_output(), model.signature.outputs, model.max_batch_size > 0);
  // perf_analyzer reads an ensemble's steps without looking whether they are there.
  if (model.platform == "ensemble") {
    reply.mutable_ensemble_scheduling();
  } else if (model.is_batched && model.max_batch_size > 1) {
    reply.mutable_dynamic_batching();
  }
}

}  // namespace

std::string config_reply_json(const ServedModel& model) {
  inference::ModelConfig reply;
  fill(model, reply);
  return repository::message_json(reply);
}

}  // namespace cotenant
