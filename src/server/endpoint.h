#pragma once

#include <memory>

#include "server/request_stats.h"
#include "server/runtime.h"

namespace cotenant {

// A transport's side of one request. Each is answered exactly once: prepare(), then send().
class Responder {
 public:
  virtual ~Responder() = default;

  virtual bool is_abandoned() = 0;

  // Encodes the reply. The SLO's clock stops when this returns, so that a slow client cannot steer
  // the governor. It throws InputError if the outputs do not fit the form that was asked for, and
  // is then called again with that error.
  virtual void prepare(const Outcome& outcome) = 0;
  virtual void send() = 0;
};

// A name that clients send requests to: a model or a pipeline.
class Endpoint {
 public:
  virtual ~Endpoint() = default;

  const ModelSpec& spec() const { return spec_; }
  const Signature& signature() const { return signature_; }
  const std::string& platform() const { return platform_; }
  RequestStats& stats() { return stats_; }

  // Checks the request and queues it. No outputs means all of them.
  void infer(std::vector<Tensor> inputs, std::vector<std::string> outputs, Time received,
             const std::shared_ptr<Responder>& responder);

  // Answers and counts a request that went no further than its transport.
  void refuse(Ending ending, std::string message, Responder& responder);

  // Refuses a request that would find the queue full, before any work goes into decoding it.
  bool refuse_if_full(Responder& responder);

 protected:
  Endpoint(ModelSpec spec, Signature signature, std::string platform);

  // All of the task but `model` is filled in.
  virtual void start(Task task) = 0;
  virtual bool is_full() const { return false; }

 private:
  void answer(const Outcome& outcome, Time received, Responder& responder);

  ModelSpec spec_;
  Signature signature_;
  std::string platform_;
  RequestStats stats_;
};

// Puts inputs in the signature's order. Throws an InputError that names the one at fault.
std::vector<Tensor> checked_inputs(std::vector<Tensor> inputs, const Signature& signature);

// One of the scheduler's models, and how to describe a task to it.
class ModelQueue {
 public:
  ModelQueue(Runtime& runtime, const Model& model, int index, double profiled_elements);

  const Model& model() const { return *model_; }
  void submit(Task task) const;
  bool is_full() const;

  // Its SLO, which for a part of a pipeline the plan sets. Zero without one.
  Duration budget() const;

 private:
  Runtime* runtime_;
  const Model* model_;
  int index_;
  double profiled_elements_;
};

std::unique_ptr<Endpoint> make_model_endpoint(ModelQueue queue);

}  // namespace cotenant
