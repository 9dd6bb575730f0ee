// The Python engine's side of the plug-in interface.

#include "worker/engines/plugin.h"

#include <algorithm>
#include <cstdio>

#include "util/error.h"
#include "util/python.h"
#include "util/scheduling.h"
#include "worker/engines/python/pool.h"

namespace cotenant::python {
namespace {

constexpr int32_t kInvalidArgument = 3;  // gRPC's status code.

// Those of the slot, or the worker's if the slot's threads are not pinned.
std::vector<int> cores_of(const cotenant_opening& opening) {
  if (opening.first_core < 0) return allowed_cores(::getpid());
  std::vector<int> cores(opening.helper_cores, opening.helper_cores + opening.helpers);
  cores.push_back(opening.first_core);
  return cores;
}

struct PythonSession {
  explicit PythonSession(const cotenant_opening& opening)
      : slot{cores_of(opening)},
        pool(InterpreterPool::of(opening)),
        description(pool->add(slot, opening.planned_streams)) {}
  ~PythonSession() { pool->remove(slot); }
  PythonSession(const PythonSession&) = delete;
  PythonSession& operator=(const PythonSession&) = delete;

  InterpreterPool::Slot slot;
  std::shared_ptr<InterpreterPool> pool;
  std::shared_ptr<const ModelDescription> description;
};

struct Result {
  Responses responses;
  std::vector<cotenant_tensor> wanted;  // For `run`.
};

PythonSession& session_of(void* handle) { return *static_cast<PythonSession*>(handle); }

template <typename Work>
int32_t guarded(char* error, const Work& work) {
  const auto fail = [&](cotenant_status status, const char* reason) {
    std::snprintf(error, COTENANT_ERROR_BYTES, "%s", reason);
    return status;
  };
  try {
    work();
    return COTENANT_OK;
  } catch (const InputError& cause) {
    return fail(COTENANT_REFUSED, cause.what());
  } catch (const Cancelled& cause) {
    return fail(COTENANT_CANCELLED, cause.what());
  } catch (const std::bad_alloc&) {
    return fail(COTENANT_OUT_OF_MEMORY, "there is no memory for its Python interpreter");
  } catch (const std::exception& cause) {
    return fail(COTENANT_FAILED, cause.what());
  }
}

std::unique_ptr<Result> execute(void* handle, std::span<const cotenant_request> requests,
                                const cotenant_caller* caller, void* token) {
  PythonSession& session = session_of(handle);
  const std::stop_token stop =
      token != nullptr ? static_cast<std::stop_source*>(token)->get_token() : std::stop_token();
  try {
    return std::make_unique<Result>(
        Result{session.pool->execute(session.slot, requests, caller, stop)});
  } catch (const InputError& error) {
    throw std::runtime_error(error.what());  // From a new interpreter, and not about the inputs.
  }
}

int32_t open_session(const cotenant_opening* opening, void** handle, char* error) {
  return guarded(error, [&] { *handle = new PythonSession(*opening); });
}

int32_t run_each(void* handle, const cotenant_request* requests, size_t count,
                 const cotenant_caller* caller, void* token, const cotenant_response** responses,
                 void** result, char* error) {
  return guarded(error, [&] {
    std::unique_ptr<Result> made = execute(handle, {requests, count}, caller, token);
    *responses = made->responses.items.data();
    *result = made.release();
  });
}

int32_t run_one(void* handle, cotenant_tensors inputs, const char* const* output_names,
                size_t output_count, void* token, cotenant_tensors* outputs, void** result,
                char* error) {
  return guarded(error, [&] {
    const cotenant_request request{inputs, output_names, output_count, "", "{}"};
    std::unique_ptr<Result> made = execute(handle, {&request, 1}, nullptr, token);
    const cotenant_response& response = made->responses.items.front();
    if (response.code == kInvalidArgument) throw InputError("{}", response.error);
    if (response.code != 0) throw std::runtime_error(response.error);
    const std::span given(response.outputs.items, response.outputs.count);
    for (const std::string_view name : std::span(output_names, output_count)) {
      const auto found = std::ranges::find_if(
          given, [&](const cotenant_tensor& tensor) { return tensor.name == name; });
      if (found == given.end()) {
        throw std::runtime_error(fmt::format("its response has no output '{}'", name));
      }
      made->wanted.push_back(*found);
    }
    *outputs = {made->wanted.data(), made->wanted.size()};
    *result = made.release();
  });
}

}  // namespace
}  // namespace cotenant::python

[[gnu::visibility("default")]] const cotenant_engine* cotenant_engine_entry(char* /*error*/) {
  using namespace cotenant::python;
  static const std::string identity = "Python, as " + cotenant::python_program();
  static const cotenant_engine engine = {
      .version = COTENANT_ENGINE_VERSION,
      .identity = identity.c_str(),
      // Whether a model can use a GPU is up to its own libraries.
      .check_gpu = [](char*) -> int32_t { return COTENANT_OK; },
      .open = open_session,
      .close = [](void* handle) { delete &session_of(handle); },
      .inputs = [](void* handle) { return session_of(handle).description->inputs; },
      .outputs = [](void* handle) { return session_of(handle).description->outputs; },
      .run = run_one,
      .release = [](void* result) { delete static_cast<Result*>(result); },
      .create_token = []() -> void* { return new std::stop_source; },
      .trip_token = [](void* token) { static_cast<std::stop_source*>(token)->request_stop(); },
      .destroy_token = [](void* token) { delete static_cast<std::stop_source*>(token); },
      .run_each = run_each,
      .completed_config = [](void* handle) { return session_of(handle).description->config; }};
  return &engine;
}
