#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/tensor.h"

struct cotenant_engine;

namespace cotenant {

// A plug-in that runs one kind of model file. It is loaded on first use, and stays.
class Engine {
 public:
  // Chosen by the file's ending. Throws InputError if no engine runs such files.
  static const Engine& for_model(const std::filesystem::path& model);

  std::string identity() const;

  // The protocol's name for the kind of model.
  const std::string& platform() const { return platform_; }

 private:
  friend class Session;
  Engine(const std::string& name, std::string platform);

  const cotenant_engine* api_;
  std::string platform_;
};

// A model, loaded. Where the model or its inputs are at fault these throw InputError.
class Session {
 public:
  // A batch runs on its caller's thread, helped by one thread on each of `helper_cores`.
  Session(const Engine& engine, const std::filesystem::path& model,
          const std::vector<int>& helper_cores);

  Signature signature() const;

  // Thread-safe.
  std::vector<Tensor> run(std::span<const Tensor> inputs,
                          const std::vector<std::string>& outputs) const;

 private:
  const cotenant_engine& api_;
  std::shared_ptr<void> handle_;
};

}  // namespace cotenant
