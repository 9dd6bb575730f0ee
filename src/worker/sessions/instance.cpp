#include "worker/sessions/instance.h"

#include <system_error>

#include "device/cuda/gpu.h"
#include "util/background.h"
#include "util/cache_folder.h"
#include "util/text.h"
#include "worker/sessions/compiling.h"
#include "worker/sessions/delegation.h"
#include "worker/sessions/tensor_memory.h"

namespace cotenant {
namespace {

void throw_unless_ok(int32_t status, const char* error) {
  if (status == COTENANT_REFUSED) throw InputError("{}", trim(error));
  if (status == COTENANT_CANCELLED) throw RunCancelled();
  if (status == COTENANT_OUT_OF_MEMORY) throw OutOfMemory(std::string(trim(error)));
  if (status != COTENANT_OK) throw std::runtime_error(std::string(trim(error)));
}

// An engine knows a model's file only by the path of its copy.
std::string naming_source(std::string message, const ModelFile& file) {
  const size_t at = message.find(file.path.native());
  if (at != std::string::npos) message.replace(at, file.path.native().size(), file.source.native());
  return message;
}

Shape shape_of(const cotenant_tensor& tensor) {
  return {tensor.shape, tensor.shape + std::max(tensor.rank, 0)};
}

std::vector<TensorSpec> specs_of(cotenant_tensors described) {
  std::vector<TensorSpec> specs;
  for (const cotenant_tensor& tensor : std::span(described.items, described.count)) {
    const bool any_rank = tensor.rank < 0;
    specs.push_back({tensor.name, static_cast<DataType>(tensor.type),
                     any_rank ? Shape{-1} : shape_of(tensor), any_rank, tensor.optional != 0});
  }
  return specs;
}

std::vector<cotenant_tensor> descriptions_of(const std::vector<TensorSpec>& specs) {
  std::vector<cotenant_tensor> described;
  described.reserve(specs.size());
  for (const TensorSpec& spec : specs) {
    described.push_back({.name = spec.name.c_str(),
                         .type = static_cast<int32_t>(spec.type),
                         .rank = spec.any_rank ? -1 : static_cast<int32_t>(spec.shape.size()),
                         .shape = spec.shape.data(),
                         .optional = spec.optional ? 1 : 0});
  }
  return described;
}

cotenant_tensors list_of(std::span<const cotenant_tensor> items) {
  return {items.data(), items.size()};
}

void* start_thread(void (*work)(void*), void* argument) {
  try {
    return new std::thread(start_at_normal_priority([=] { work(argument); }));
  } catch (const std::system_error&) {
    return nullptr;
  }
}

void join_thread(void* thread) {
  const std::unique_ptr<std::thread> owned(static_cast<std::thread*>(thread));
  owned->join();
}

std::vector<cotenant_setting> other_files_of(const ModelFile& file) {
  std::vector<cotenant_setting> files;
  if (!file.external_data.empty()) files.push_back({"external_data", file.external_data.c_str()});
  for (const std::filesystem::path& library : file.operator_libraries) {
    files.push_back({"operator_library", library.c_str()});
  }
  return files;
}

std::vector<cotenant_setting> settings_of(const std::map<std::string, std::string>& values) {
  std::vector<cotenant_setting> settings;
  settings.reserve(values.size());
  for (const auto& [name, value] : values) settings.push_back({name.c_str(), value.c_str()});
  return settings;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

// A worker is shown only its own GPU.
int ordinal_of(const StreamSlot& slot, const GpuStream* stream) {
  if (stream != nullptr) return stream->gpu().ordinal();
  return slot.on_gpu() ? 0 : COTENANT_NO_GPU;
}

// An engine's token for one run, which a request to stop trips.
class RunToken {
 public:
  RunToken(const cotenant_engine& api, const std::stop_token& stop)
      : token_(stop.stop_possible() && api.create_token != nullptr ? api.create_token() : nullptr,
               api.destroy_token) {
    if (token_) callback_.emplace(stop, Trip{api.trip_token, token_.get()});
  }

  void* get() const { return token_.get(); }

 private:
  struct Trip {
    void (*trip)(void*);
    void* token;
    void operator()() const { trip(token); }
  };

  std::unique_ptr<void, void (*)(void*)> token_;
  std::optional<std::stop_callback<Trip>> callback_;  // Its destructor waits for a trip under way.
};

}  // namespace

Instance::Instance(const Engine& engine, const ModelFile& file, const StreamSlot& slot,
                   const GpuStream* stream)
    : manifest_(*engine.manifest_), api_(*engine.api_) {
  const std::vector<cotenant_tensor> inputs = descriptions_of(file.declared.inputs);
  const std::vector<cotenant_tensor> outputs = descriptions_of(file.declared.outputs);
  const std::vector<cotenant_tensor> sampled = descriptions_of(file.sampled);
  const std::vector<cotenant_setting> files = other_files_of(file);
  const std::vector<cotenant_setting> options = settings_of(file.options);
  const std::vector<cotenant_setting> context = settings_of(file.context);
  const std::vector<int> helper_cores = slot.helper_cores();
  const std::filesystem::path cache = cache_folder();
  const cotenant_opening opening = {.path = file.path.c_str(),
                                    .declared_inputs = list_of(inputs),
                                    .declared_outputs = list_of(outputs),
                                    .sampled_inputs = list_of(sampled),
                                    .helper_cores = helper_cores.data(),
                                    .helpers = helper_cores.size(),
                                    .gpu = ordinal_of(slot, stream),
                                    .stream = stream != nullptr ? stream->handle() : nullptr,
                                    .start_thread = start_thread,
                                    .join_thread = join_thread,
                                    .shares_weights = file.shares_weights,
                                    .allocate = allocate_tensor_memory,
                                    .deallocate = free_tensor_memory,
                                    .options = {options.data(), options.size()},
                                    .files = {files.data(), files.size()},
                                    .skips_analysis = file.skips_analysis ? 1 : 0,
                                    .precision = static_cast<int32_t>(file.precision),
                                    .channels_last = file.channels_last ? 1 : 0,
                                    .source = file.source.c_str(),
                                    .cache_folder = cache.c_str(),
                                    .report_compiling = report_compiling,
                                    .context = {context.data(), context.size()},
                                    .host = &host_for_engines(),
                                    .first_core = slot.cores.empty() ? -1 : slot.cores.front(),
                                    .model_id = file.id,
                                    .planned_streams = static_cast<size_t>(file.planned_streams)};
  void* handle = nullptr;
  char error[COTENANT_ERROR_BYTES] = "";
  const LoadingWeights loading;
  const int32_t status = api_.open(&opening, &handle, error);
  throw_unless_ok(status, naming_source(error, file).c_str());
  handle_.reset(handle, [close = api_.close](void* session) {
    close(session);
    release_idle_tensor_memory();
  });
}

Signature Instance::signature() const {
  Signature signature{specs_of(api_.inputs(handle_.get())), specs_of(api_.outputs(handle_.get()))};
  const int most_rows = api_.most_rows != nullptr ? api_.most_rows(handle_.get()) : 0;
  for (TensorSpec& input : signature.inputs) input.most_rows = most_rows;
  return signature;
}

std::vector<std::string> Instance::dropped_outputs() const {
  if (api_.dropped_outputs == nullptr) return {};
  return names_of(specs_of(api_.dropped_outputs(handle_.get())));
}

std::vector<IndexRange> Instance::index_ranges() const {
  std::vector<IndexRange> ranges;
  if (api_.index_ranges == nullptr) return ranges;
  const cotenant_index_ranges found = api_.index_ranges(handle_.get());
  for (const auto& [input, least, most, table] : std::span(found.items, found.count)) {
    ranges.push_back({input, least, most, table});
  }
  return ranges;
}

ProofResult Instance::prove_rows(const ProofQuery& query) const {
  if (api_.prove_rows == nullptr) {
    return {
        fmt::format("a {} file does not show whether its rows are independent", manifest_.format)};
  }
  const std::vector<cotenant_tensor> inputs = descriptions_of(query.inputs);
  std::vector<cotenant_tensor> outputs;
  outputs.reserve(query.outputs.size());
  for (const std::string& name : query.outputs) outputs.push_back({.name = name.c_str()});
  size_t axes = 0;
  for (const TensorSpec& input : query.inputs) axes += input.shape.size();
  std::vector<uint64_t> symbols(axes);
  cotenant_proof proof{list_of(inputs), list_of(outputs), query.fixed_rows, symbols.data()};
  char error[COTENANT_ERROR_BYTES] = "";
  throw_unless_ok(api_.prove_rows(handle_.get(), &proof, error), error);
  return {proof.obstacle, proof.rows_interact != 0, std::move(symbols)};
}

bool Instance::runs_need_analysis() const {
  return api_.runs_need_analysis != nullptr && api_.runs_need_analysis(handle_.get()) != 0;
}

std::vector<TensorSpec> Instance::examples() const {
  return specs_of(api_.examples != nullptr ? api_.examples(handle_.get()) : cotenant_tensors{});
}

std::string Instance::completed_config() const {
  return api_.completed_config != nullptr ? api_.completed_config(handle_.get()) : "";
}

bool Instance::keeps_one_shape() const {
  return api_.keeps_one_shape != nullptr && api_.keeps_one_shape(handle_.get()) != 0;
}

bool Instance::wants_on_gpu(std::string_view input) const {
  const cotenant_tensors described = api_.inputs(handle_.get());
  return std::any_of(
      described.items, described.items + described.count,
      [&](const cotenant_tensor& item) { return item.on_gpu && item.name == input; });
}

std::shared_ptr<void> Instance::begin_capture() const {
  char error[COTENANT_ERROR_BYTES] = "";
  throw_unless_ok(api_.begin_capture(handle_.get(), error), error);
  return {handle_.get(), api_.end_capture};
}

Instance::Computed Instance::run(std::span<const cotenant_tensor> inputs,
                                 const std::vector<std::string>& outputs,
                                 const std::stop_token& stop) const {
  const std::vector<const char*> names = pointers_to(outputs);
  cotenant_tensors given{};
  void* result = nullptr;
  char error[COTENANT_ERROR_BYTES];
  const RunToken token(api_, stop);
  throw_unless_ok(api_.run(handle_.get(), list_of(inputs), names.data(), names.size(), token.get(),
                           &given, &result, error),
                  error);
  const std::shared_ptr<void> owner(result, api_.release);
  Computed computed;
  computed.tensors.reserve(given.count);
  for (size_t i = 0; i < given.count; ++i) {
    const cotenant_tensor& item = given.items[i];
    computed.tensors.push_back({outputs[i],
                                static_cast<DataType>(item.type),
                                shape_of(item),
                                {static_cast<const char*>(item.data), item.bytes},
                                owner});
    if (item.on_gpu != 0) computed.on_gpu.push_back(i);
  }
  return computed;
}

std::vector<ModelResponse> Instance::run_each(std::span<const ModelRequest> requests,
                                              const std::stop_token& stop,
                                              const cotenant_caller* caller) const {
  if (api_.run_each == nullptr)
    throw std::runtime_error("its engine does not answer requests apart");
  struct Parts {
    std::vector<cotenant_tensor> inputs;
    std::vector<const char*> outputs;
    std::string parameters;
  };
  std::vector<Parts> parts;
  std::vector<cotenant_request> views;
  parts.reserve(requests.size());
  views.reserve(requests.size());
  for (const ModelRequest& request : requests) {
    parts.push_back(
        {views_of(request.inputs), pointers_to(request.outputs), as_object(request.parameters)});
    const Parts& own = parts.back();
    views.push_back({list_of(own.inputs), own.outputs.data(), own.outputs.size(),
                     request.id.c_str(), own.parameters.c_str()});
  }
  const cotenant_response* given = nullptr;
  void* result = nullptr;
  char error[COTENANT_ERROR_BYTES];
  const RunToken token(api_, stop);
  throw_unless_ok(api_.run_each(handle_.get(), views.data(), views.size(), caller, token.get(),
                                &given, &result, error),
                  error);
  const std::shared_ptr<const void> owner = std::shared_ptr<void>(result, api_.release);
  std::vector<ModelResponse> responses;
  responses.reserve(requests.size());
  for (const cotenant_response& response : std::span(given, requests.size())) {
    responses.push_back({response.code, response.error, tensors_of(response.outputs, owner),
                         std::string(members_of(response.parameters))});
  }
  return responses;
}

int64_t Instance::gpu_bytes() const {
  return api_.gpu_bytes != nullptr ? static_cast<int64_t>(api_.gpu_bytes(handle_.get())) : 0;
}

void Instance::release_gpu_cache() const {
  if (api_.release_gpu_cache != nullptr) api_.release_gpu_cache(handle_.get());
}

std::vector<cotenant_tensor> views_of(std::span<const Tensor> tensors) {
  std::vector<cotenant_tensor> views;
  views.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    views.push_back({tensor.name.c_str(), static_cast<int32_t>(tensor.type),
                     static_cast<int32_t>(tensor.shape.size()), tensor.shape.data(),
                     tensor.data.data(), tensor.data.size()});
  }
  return views;
}

std::vector<Tensor> tensors_of(cotenant_tensors views, const std::shared_ptr<const void>& owner) {
  std::vector<Tensor> tensors;
  tensors.reserve(views.count);
  for (const cotenant_tensor& view : std::span(views.items, views.count)) {
    tensors.push_back({view.name,
                       static_cast<DataType>(view.type),
                       shape_of(view),
                       {static_cast<const char*>(view.data), view.bytes},
                       owner});
  }
  return tensors;
}

}  // namespace cotenant
