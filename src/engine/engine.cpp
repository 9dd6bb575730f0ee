#include "engine/engine.h"

#include <dlfcn.h>

#include "engine/plugin.h"
#include "util/files.h"
#include "util/text.h"

namespace cotenant {
namespace {

void throw_unless_ok(int32_t status, const char* error) {
  if (status == COTENANT_REFUSED) throw InputError("{}", trim(error));
  if (status != COTENANT_OK) throw std::runtime_error(std::string(trim(error)));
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

}  // namespace

Engine::Engine(const std::string& name, std::string platform) : platform_(std::move(platform)) {
  const std::filesystem::path file =
      program_folder().parent_path() / "lib/cotenant" / fmt::format("engine-{}.so", name);
  void* library = ::dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "cotenant_engine_entry") : nullptr;
  if (entry == nullptr) {
    throw std::runtime_error(fmt::format("cannot load the {} engine: {}", name, ::dlerror()));
  }
  char error[COTENANT_ERROR_BYTES] = "";
  api_ = reinterpret_cast<decltype(&cotenant_engine_entry)>(entry)(error);
  if (api_ == nullptr) {
    throw std::runtime_error(fmt::format("cannot load the {} engine: {}", name, error));
  }
  if (api_->version != COTENANT_ENGINE_VERSION) {
    throw std::runtime_error(file.string() + " belongs to another release of cotenant");
  }
}

const Engine& Engine::for_model(const std::filesystem::path& model) {
  const std::string ending = lowercase(model.extension().string());
  if (ending == ".pt" || ending == ".pth" || ending == ".safetensors") {
    throw InputError("this build runs only ONNX models; export the model to ONNX");
  }
  static const Engine onnx("onnx", "onnxruntime_onnx");
  return onnx;
}

std::string Engine::identity() const { return api_->identity; }

Session::Session(const Engine& engine, const std::filesystem::path& model,
                 const std::vector<int>& helper_cores)
    : api_(*engine.api_) {
  void* handle = nullptr;
  char error[COTENANT_ERROR_BYTES] = "";
  throw_unless_ok(
      api_.open(model.c_str(), helper_cores.data(), helper_cores.size(), &handle, error), error);
  handle_.reset(handle, api_.close);
}

Signature Session::signature() const {
  return {specs_of(api_.inputs(handle_.get())), specs_of(api_.outputs(handle_.get()))};
}

std::vector<Tensor> Session::run(std::span<const Tensor> inputs,
                                 const std::vector<std::string>& outputs) const {
  std::vector<cotenant_tensor> given;
  given.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    given.push_back({input.name.c_str(), static_cast<int32_t>(input.type),
                     static_cast<int32_t>(input.shape.size()), input.shape.data(),
                     input.data.data(), input.data.size()});
  }
  std::vector<const char*> names;
  names.reserve(outputs.size());
  for (const std::string& name : outputs) names.push_back(name.c_str());

  cotenant_tensors computed{};
  void* result = nullptr;
  char error[COTENANT_ERROR_BYTES];
  throw_unless_ok(api_.run(handle_.get(), {given.data(), given.size()}, names.data(), names.size(),
                           &computed, &result, error),
                  error);
  const std::shared_ptr<void> owner(result, api_.release);
  std::vector<Tensor> tensors;
  tensors.reserve(computed.count);
  for (size_t i = 0; i < computed.count; ++i) {
    const cotenant_tensor& item = computed.items[i];
    tensors.push_back({outputs[i],
                       static_cast<DataType>(item.type),
                       shape_of(item),
                       {static_cast<const char*>(item.data), item.bytes},
                       owner});
  }
  return tensors;
}

}  // namespace cotenant
