#pragma once

#include <stop_token>

#include "worker/engines/python/process.h"
#include "worker/engines/python/wire.h"

namespace cotenant::python {

struct Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the run was cancelled") {}
};

// What a model says of itself, once it has been initialised.
struct ModelDescription {
  explicit ModelDescription(Message opened);

  Message message;
  const char* config;
  cotenant_tensors inputs;
  cotenant_tensors outputs;
};

struct Responses {
  Message message;
  std::vector<cotenant_response> items;
};

// One instance of a model, in an interpreter of its own. For one thread at a time.
class Interpreter {
 public:
  // Blocks until the model is initialised. Throws InputError if it cannot be served, and Cancelled.
  Interpreter(const Launch& launch, std::vector<int> cores, const std::stop_token& stop = {});

  // Has the model finalised, within a time limit.
  ~Interpreter();
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;

  const std::shared_ptr<const ModelDescription>& description() const { return description_; }
  bool has_ended() const { return process_.has_ended(); }

  // These apply to all of its threads and children. Without privilege its level can only grow, and
  // the second then returns false.
  void move_to(const std::vector<int>& cores);
  bool set_level(int level);

  // Throws Cancelled if `stop` was requested. `caller` may be null.
  Responses execute(std::span<const cotenant_request> requests, const cotenant_caller* caller,
                    const std::stop_token& stop);

 private:
  void await_opening(const std::stop_token& stop);
  [[noreturn]] void fail_to_open();
  Message receive();
  Responses exchange(std::span<const cotenant_request> requests, const cotenant_caller* caller);
  void answer(std::span<const cotenant_call> calls, const cotenant_caller* caller);
  [[noreturn]] void fail(const std::string& how);

  const Launch& launch_;
  std::vector<int> cores_;
  int level_ = 0;
  InterpreterProcess process_;
  std::shared_ptr<const ModelDescription> description_;
};

}  // namespace cotenant::python
