#include "repository/python_config.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "codecs/raw_data.h"
#include "repository/fields.h"
#include "repository/message_json.h"
#include "tensor/made_up.h"
#include "tensor/scattered.h"
#include "util/files.h"

namespace cotenant::repository {
namespace {

namespace fs = std::filesystem;

constexpr int kMostInstances = 64;
constexpr size_t kMostWarmupElements = size_t{1} << 28;

template <typename Message>
void write_tensor(const DeclaredTensor& tensor, Message& message) {
  message.set_name(tensor.name);
  if (tensor.type) message.set_data_type(static_cast<inference::DataType>(*tensor.type));
  message.mutable_dims()->Assign(tensor.dims.begin(), tensor.dims.end());
}

inference::ModelConfig message_of(const ModelConfig& config) {
  inference::ModelConfig message;
  if (!config.declaration) return message;
  const Declaration& declaration = *config.declaration;
  check(message.ParseFromString(declaration.message), "a declaration holds a configuration");
  if (!declaration.message.empty()) return message;
  for (const DeclaredTensor& input : declaration.inputs) {
    inference::ModelInput& added = *message.add_input();
    write_tensor(input, added);
    added.set_optional(input.optional);
  }
  for (const DeclaredTensor& output : declaration.outputs) {
    write_tensor(output, *message.add_output());
  }
  for (const auto& [key, value] : declaration.parameters) {
    (*message.mutable_parameters())[key].set_string_value(value);
  }
  return message;
}

void normalise_instance_groups(inference::ModelConfig& message, bool has_gpu) {
  using Kind = inference::ModelInstanceGroup;
  if (message.instance_group().empty()) message.add_instance_group()->set_name(message.name());
  for (int i = 0; i < message.instance_group_size(); ++i) {
    inference::ModelInstanceGroup& group = *message.mutable_instance_group(i);
    if (group.name().empty()) group.set_name(fmt::format("{}_{}", message.name(), i));
    if (group.kind() == Kind::KIND_AUTO) group.set_kind(has_gpu ? Kind::KIND_GPU : Kind::KIND_CPU);
    if (group.kind() == Kind::KIND_GPU && group.gpus().empty()) group.add_gpus(0);
    group.set_count(std::max(group.count(), 1));
  }
}

// The defaults that Triton fills in before a model sees its configuration.
void normalise(inference::ModelConfig& message) {
  if (!message.has_version_policy()) {
    message.mutable_version_policy()->mutable_latest()->set_num_versions(1);
  }
  if (message.has_dynamic_batching() && message.max_batch_size() > 0 &&
      message.dynamic_batching().preferred_batch_size().empty()) {
    message.mutable_dynamic_batching()->add_preferred_batch_size(message.max_batch_size());
  }
  inference::ModelOptimizationPolicy& policy = *message.mutable_optimization();
  if (!policy.has_input_pinned_memory()) policy.mutable_input_pinned_memory()->set_enable(true);
  if (!policy.has_output_pinned_memory()) policy.mutable_output_pinned_memory()->set_enable(true);
}

// Only a config.pbtxt may describe a model that gives nothing, as Triton lets it.
void check_has_tensors(const ModelConfig& config, const Declaration& declaration) {
  const bool is_in_repository = !declaration.folder.empty();
  if (!declaration.outputs.empty() || (is_in_repository && !declaration.inputs.empty())) return;
  throw InputError(
      "{}: model '{}' does not say what it {}. {}, or give its class a static method "
      "auto_complete_config that adds them",
      config.origin.text(), config.spec.name,
      declaration.inputs.empty() ? "takes and gives" : "gives",
      is_in_repository ? "List each `input` and `output` in config.pbtxt"
                       : "List its `inputs` and `outputs`, each as "
                         "{name: x, datatype: FP32, shape: [-1, 4]}");
}

// Random text is empty, as in Triton.
Tensor warmup_tensor(const std::string& name, const inference::ModelWarmup::Input& input,
                     const Declaration& declaration) {
  const std::string field = fmt::format("input '{}'", name);
  Tensor tensor{name, static_cast<DataType>(input.data_type()),
                Shape(input.dims().begin(), input.dims().end())};
  if (declaration.max_batch_size > 0) tensor.shape.insert(tensor.shape.begin(), 1);
  if (input.data_type() == inference::TYPE_INVALID ||
      !inference::DataType_IsValid(input.data_type()) ||
      count_elements(tensor.shape).value_or(SIZE_MAX) > kMostWarmupElements) {
    throw InputError("{} needs a data_type, and dims of at most {} elements", field,
                     kMostWarmupElements);
  }
  const bool is_text = tensor.type == DataType::kBytes;
  if (input.random_data() && !is_text) {
    return made_up_inputs({{name, tensor.type, tensor.shape}}, 0, 1).front();
  }
  std::string data(tensor.elements() * (is_text ? sizeof(uint32_t) : element_size(tensor.type)), 0);
  if (input.has_input_data_file()) {
    const fs::path within = fs::path(input.input_data_file()).lexically_normal();
    const fs::path file = declaration.folder / "warmup" / within;
    std::error_code unknown;
    std::optional<std::string> content;
    if (within.is_relative() && !within.string().starts_with("..") &&
        fs::is_regular_file(file, unknown)) {
      content = try_read_file(file);
    }
    if (!content) throw InputError("{}: the folder warmup has no file {}", field, within.string());
    if (!is_text && content->size() > data.size()) content->resize(data.size());
    data = *std::move(content);
  }
  tensor = Tensor::owning(name, tensor.type, tensor.shape, std::move(data));
  codecs::adopt_raw_data(tensor, {tensor.data}, tensor.owner, field);
  return gathered(std::move(tensor));
}

}  // namespace
}  // namespace cotenant::repository

namespace cotenant {

std::map<std::string, std::string> python_context(const ModelConfig& config, bool has_gpu) {
  const std::string name = config.spec.name.substr(0, config.spec.name.find('/'));
  inference::ModelConfig message = repository::message_of(config);
  message.set_name(name);
  message.set_backend("python");
  if (message.default_model_filename().empty()) {
    message.set_default_model_filename(config.path.filename().string());
  }
  repository::normalise(message);
  repository::normalise_instance_groups(message, has_gpu);
  const bool is_in_repository = config.declaration && !config.declaration->folder.empty();
  const std::filesystem::path folder = is_in_repository
                                           ? std::filesystem::absolute(config.declaration->folder)
                                           : std::filesystem::absolute(config.path).parent_path();
  return {{"model_config", repository::message_json(message)},
          {"model_name", name},
          {"model_version", std::to_string(config.version)},
          {"model_repository", folder.string()}};
}

void adopt_completed_config(const std::string& json, ModelConfig& config) {
  const Origin origin{config.path.string() + " (auto_complete_config)"};
  inference::ModelConfig message;
  if (const auto status = google::protobuf::util::JsonStringToMessage(json, &message);
      !status.ok()) {
    throw InputError("{}: this is not a model configuration: {:.300}", origin.text(),
                     std::string(status.message()));
  }
  repository::normalise(message);
  const repository::MessageLocation top(origin, inference::ModelConfig::descriptor(), nullptr);
  repository::refuse_other_protocols(message, top);
  Declaration completed = repository::read_interface(message, top);

  Declaration declaration =
      config.declaration ? *config.declaration : Declaration{.origin = config.origin};
  declaration.inputs = std::move(completed.inputs);
  declaration.outputs = std::move(completed.outputs);
  declaration.max_batch_size = message.max_batch_size();
  declaration.dynamic_batching = completed.dynamic_batching;
  declaration.message = std::move(completed.message);
  repository::check_has_tensors(config, declaration);
  config.declaration = std::make_shared<const Declaration>(std::move(declaration));
  if (const int bound = message.max_batch_size(); bound > 0) {
    int& max_batch = config.spec.max_batch;
    config.max_batch_is_bound = config.max_batch_is_bound || max_batch == 0;
    max_batch = config.max_batch_is_bound ? bound : std::min(max_batch, bound);
  }
}

int instance_count(const ModelConfig& config) {
  const inference::ModelConfig message = repository::message_of(config);
  int64_t count = 0;
  for (const inference::ModelInstanceGroup& group : message.instance_group()) {
    if (!group.passive()) count += group.count();
  }
  return static_cast<int>(std::clamp<int64_t>(count, 1, repository::kMostInstances));
}

std::vector<std::vector<Tensor>> warmup_requests(const ModelConfig& config) {
  const inference::ModelConfig message = repository::message_of(config);
  std::vector<std::vector<Tensor>> requests;
  for (const inference::ModelWarmup& warmup : message.model_warmup()) {
    std::vector<Tensor>& request = requests.emplace_back();
    for (const auto& [name, input] : warmup.inputs()) {
      request.push_back(repository::warmup_tensor(name, input, *config.declaration));
    }
  }
  return requests;
}

}  // namespace cotenant
