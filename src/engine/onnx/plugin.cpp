// The ONNX Runtime engine.

#include "engine/plugin.h"

#include <dlfcn.h>
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>

#include "engine/onnx/division_guard.h"
#include "tensor/tensor.h"

namespace cotenant {
namespace {

constexpr std::pair<DataType, ONNXTensorElementDataType> kTypes[] = {
    {DataType::kBool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL},
    {DataType::kUint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8},
    {DataType::kUint16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16},
    {DataType::kUint32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32},
    {DataType::kUint64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64},
    {DataType::kInt8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8},
    {DataType::kInt16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16},
    {DataType::kInt32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32},
    {DataType::kInt64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64},
    {DataType::kFp16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16},
    {DataType::kFp32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT},
    {DataType::kFp64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE},
    {DataType::kBytes, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING},
    {DataType::kBf16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16},
};

std::optional<DataType> from_onnx(ONNXTensorElementDataType onnx) {
  for (const auto& [ours, theirs] : kTypes) {
    if (theirs == onnx) return ours;
  }
  return std::nullopt;
}

ONNXTensorElementDataType to_onnx(DataType type) {
  return std::ranges::find(kTypes, type, &std::pair<DataType, ONNXTensorElementDataType>::first)
      ->second;
}

// Tensors in the interface's form, and what their pointers point to.
struct TensorList {
  std::vector<cotenant_tensor> items;
  std::deque<std::string> texts;
  std::deque<Shape> shapes;

  cotenant_tensor& add(DataType type, Shape shape) {
    const Shape& kept = shapes.emplace_back(std::move(shape));
    return items.emplace_back(cotenant_tensor{.type = static_cast<int32_t>(type),
                                              .rank = static_cast<int32_t>(kept.size()),
                                              .shape = kept.data()});
  }
  cotenant_tensors view() const { return {items.data(), items.size()}; }
};

struct Model {
  Ort::Session session{nullptr};
  bool has_helpers = false;
  TensorList inputs;
  TensorList outputs;
};

struct Result {
  std::shared_ptr<Model> model;  // Its values may be the weights themselves.
  std::vector<Ort::Value> values;
  TensorList tensors;
};

// Never destroyed: sessions may outlive static objects.
Ort::Env& environment() {
  static Ort::Env* const env = [] {
    // Failures come back as errors, so the library need not print them too.
    auto* made = new Ort::Env(ORT_LOGGING_LEVEL_FATAL, "cotenant");
    made->DisableTelemetryEvents();
    return made;
  }();
  return *env;
}

template <typename Work>
int32_t guarded(char* error, Work&& work) {
  const auto fail = [&](const char* reason, cotenant_status status) {
    std::snprintf(error, COTENANT_ERROR_BYTES, "%s", reason);
    return status;
  };
  try {
    work();
    return COTENANT_OK;
  } catch (const Ort::Exception& cause) {
    // Operators report bad shapes and indices under the same codes as real faults. Of those, only
    // a lack of memory is known to be no fault of the input's.
    const std::string_view text = cause.what();
    const bool out_of_memory = text.find("allocate memory") != std::string_view::npos ||
                               text.find("bad_alloc") != std::string_view::npos;
    return fail(cause.what(), out_of_memory ? COTENANT_FAILED : COTENANT_REFUSED);
  } catch (const InputError& cause) {
    return fail(cause.what(), COTENANT_REFUSED);
  } catch (const std::exception& cause) {
    return fail(cause.what(), COTENANT_FAILED);
  }
}

// Returns false, and adds nothing, if the protocol cannot carry the value.
bool describe(TensorList& list, const std::string& name, const Ort::TypeInfo& info, bool optional) {
  if (info.GetONNXType() != ONNX_TYPE_TENSOR) return false;
  const auto tensor = info.GetTensorTypeAndShapeInfo();
  const std::optional<DataType> type = from_onnx(tensor.GetElementType());
  if (!type) return false;
  cotenant_tensor& item = list.add(*type, tensor.GetShape());
  item.name = list.texts.emplace_back(name).c_str();
  item.optional = optional ? 1 : 0;
  if (!tensor.HasShape()) item.rank = -1;
  return true;
}

void describe(Model& model) {
  const Ort::Session& session = model.session;
  size_t index = 0;
  for (const std::string& name : session.GetInputNames()) {
    if (describe(model.inputs, name, session.GetInputTypeInfo(index++), false)) continue;
    throw InputError("its input '{}' is not a tensor of a type that the protocol has", name);
  }
  index = 0;
  for (const std::string& name : session.GetOverridableInitializerNames()) {
    describe(model.inputs, name, session.GetOverridableInitializerTypeInfo(index++), true);
  }
  // Converters add outputs such as a sequence of maps beside the tensors, which are still of use.
  index = 0;
  for (const std::string& name : session.GetOutputNames()) {
    describe(model.outputs, name, session.GetOutputTypeInfo(index++), false);
  }
  if (model.outputs.items.empty()) {
    throw InputError("none of its outputs is a tensor of a type that the protocol has");
  }
}

Ort::SessionOptions options_for(std::span<const int32_t> helper_cores) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(static_cast<int>(helper_cores.size()) + 1);
  // Helpers spin between operators, but must leave their cores to training between batches.
  options.AddConfigEntry("session.force_spinning_stop", "1");
  std::string affinities;
  for (const int32_t core : helper_cores) {
    affinities +=
        fmt::format("{}{}", affinities.empty() ? "" : ";", core + 1);  // They count from 1.
  }
  if (!affinities.empty()) {
    options.AddConfigEntry("session.intra_op_thread_affinities", affinities.c_str());
  }
  return options;
}

int32_t open(const char* path, const int32_t* helper_cores, size_t helpers, void** session,
             char* error) {
  return guarded(error, [&] {
    auto model = std::make_unique<Model>();
    model->has_helpers = helpers > 0;
    const DivisionGuard guard(model->has_helpers);  // Constants are folded here.
    model->session = Ort::Session(environment(), path, options_for({helper_cores, helpers}));
    guard.check();
    describe(*model);
    *session = new std::shared_ptr<Model>(std::move(model));
  });
}

const std::shared_ptr<Model>& model_of(void* session) {
  return *static_cast<std::shared_ptr<Model>*>(session);
}

Ort::Value to_value(const cotenant_tensor& input) {
  const auto type = static_cast<DataType>(input.type);
  if (type != DataType::kBytes) {
    static const auto kHost =
        Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeCPU).release();
    return Ort::Value::CreateTensor(kHost, const_cast<void*>(input.data), input.bytes, input.shape,
                                    input.rank, to_onnx(type));
  }
  Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), input.shape,
                                              input.rank, to_onnx(type));
  const auto elements = split_bytes_elements({static_cast<const char*>(input.data), input.bytes});
  size_t index = 0;
  for (const std::string_view element : elements.value()) {
    element.copy(value.GetResizedStringTensorElementBuffer(index++, element.size()),
                 element.size());
  }
  return value;
}

// An output that is an input passed through still points into the caller's memory.
bool borrows(const void* data, cotenant_tensors inputs) {
  return std::any_of(inputs.items, inputs.items + inputs.count,
                     [&](const cotenant_tensor& input) { return input.data == data; });
}

void add_output(TensorList& list, const Ort::Value& value, cotenant_tensors inputs) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  const DataType type = from_onnx(info.GetElementType()).value();
  cotenant_tensor& item = list.add(type, info.GetShape());
  if (type == DataType::kBytes) {
    std::string& data = list.texts.emplace_back();
    for (size_t i = 0, count = info.GetElementCount(); i < count; ++i) {
      append_bytes_element(data, value.GetStringTensorElement(i));
    }
    item.data = data.data();
    item.bytes = data.size();
    return;
  }
  item.data = value.GetTensorRawData();
  item.bytes = info.GetElementCount() * element_size(type);
  if (item.bytes > 0 && borrows(item.data, inputs)) {
    item.data = list.texts.emplace_back(static_cast<const char*>(item.data), item.bytes).data();
  }
}

int32_t run(void* session, cotenant_tensors inputs, const char* const* output_names,
            size_t output_count, cotenant_tensors* outputs, void** result, char* error) {
  return guarded(error, [&] {
    std::vector<const char*> names;
    std::vector<Ort::Value> values;
    for (const cotenant_tensor& input : std::span(inputs.items, inputs.count)) {
      names.push_back(input.name);
      values.push_back(to_value(input));
    }
    auto made = std::make_unique<Result>(model_of(session));
    const DivisionGuard guard(made->model->has_helpers);
    made->values = made->model->session.Run(Ort::RunOptions(nullptr), names.data(), values.data(),
                                            values.size(), output_names, output_count);
    guard.check();
    for (const Ort::Value& value : made->values) add_output(made->tensors, value, inputs);
    *outputs = made->tensors.view();
    *result = made.release();
  });
}

std::string load_runtime() {
  const char* chosen = std::getenv("COTENANT_ONNXRUNTIME");
  void* library = ::dlopen(chosen != nullptr ? chosen : "libonnxruntime.so.1", RTLD_NOW);
  void* entry = library != nullptr ? ::dlsym(library, "OrtGetApiBase") : nullptr;
  if (entry == nullptr) throw std::runtime_error(::dlerror());
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    throw std::runtime_error(fmt::format("ONNX Runtime {} is older than 1.{}",
                                         base->GetVersionString(), ORT_API_VERSION));
  }
  Ort::InitApi(api);
  return fmt::format("ONNX Runtime {}", base->GetVersionString());
}

}  // namespace
}  // namespace cotenant

[[gnu::visibility("default")]] const cotenant_engine* cotenant_engine_entry(char* error) {
  using namespace cotenant;
  const cotenant_engine* loaded = nullptr;
  guarded(error, [&] {
    static const std::string identity = load_runtime();
    static const cotenant_engine engine = {
        .version = COTENANT_ENGINE_VERSION,
        .identity = identity.c_str(),
        .open = cotenant::open,
        .close = [](void* session) { delete &model_of(session); },
        .inputs = [](void* session) { return model_of(session)->inputs.view(); },
        .outputs = [](void* session) { return model_of(session)->outputs.view(); },
        .run = run,
        .release = [](void* result) { delete static_cast<Result*>(result); }};
    loaded = &engine;
  });
  return loaded;
}
