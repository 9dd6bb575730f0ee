#include "model/samples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "codecs/input_data.h"
#include "executor/executor.h"
#include "model/checked_inputs.h"
#include "model/interface.h"
#include "policy/profile.h"
#include "tensor/made_up.h"
#include "util/log.h"

namespace cotenant {
namespace {

// Shapes within this factor of each other are not both timed.
constexpr double kSimilarShapes = 1.3;
// A gap between two timed shapes that is wider than this factor gets one more.
constexpr double kDistantShapes = 8;
constexpr int kMostRefusedSamples = 8;

std::vector<std::vector<Tensor>> configured_samples(const ModelConfig& config,
                                                    const std::vector<TensorSpec>& inputs,
                                                    const Runner& run) {
  try {
    auto samples = codecs::read_input_data(config.sample_inputs, inputs);
    std::ranges::stable_sort(samples, {}, elements_of);
    run(samples[samples.size() / 2]);
    return samples;
  } catch (const InputError& error) {
    throw InputError("{}: sample_inputs: {}", config.samples_origin.text(), error.what());
  } catch (const WrongOutput& error) {
    throw InputError("{}: {}", config.origin.text(), error.what());
  }
}

}  // namespace

size_t elements_of(const std::vector<Tensor>& inputs) {
  size_t total = 0;
  for (const Tensor& input : inputs) total += input.elements();
  return total;
}

std::vector<std::vector<Tensor>> find_samples(const ModelConfig& config,
                                              const std::vector<TensorSpec>& inputs,
                                              const std::vector<TensorSpec>& examples,
                                              const Runner& run) {
  if (!config.sample_inputs.empty()) return configured_samples(config, inputs, run);
  std::string first_refusal;
  for (int guess = examples.empty() ? 0 : -1; guess < kInputGuesses; ++guess) {
    try {
      std::vector<Tensor> sample = guess < 0
                                       ? checked_inputs(made_up_inputs(examples, 0, 1), {inputs})
                                       : made_up_inputs(inputs, guess, 1);
      run(sample);
      return {sample};
    } catch (const ExecutionError& error) {
      if (error.fault() != Fault::kModel && error.fault() != Fault::kMemory) throw;
      if (guess == 0) first_refusal = error.what();
    } catch (const std::exception& error) {
      if (guess == 0) first_refusal = error.what();
    }
  }
  log::warn(
      "{}: model '{}' refuses made-up inputs, so it is not profiled, warmed or batched; give it "
      "sample_inputs. It said: {}",
      config.origin.text(), config.spec.name, first_refusal);
  return {};
}

std::string shape_text(const std::vector<Tensor>& inputs, bool has_batch_axis) {
  std::vector<std::string> shapes;
  for (const Tensor& input : inputs) {
    const auto first = input.shape.begin() + (has_batch_axis ? 1 : 0);
    shapes.push_back(first == input.shape.end()
                         ? "1"
                         : fmt::format("{}", fmt::join(first, input.shape.end(), "x")));
  }
  return fmt::format("{}", fmt::join(shapes, "+"));
}

std::vector<TimedSample> choose_timed_samples(std::vector<TimedSample> candidates,
                                              const ModelConfig& config, const Runner& run) {
  std::map<double, std::vector<TimedSample>> by_elements;
  for (TimedSample& sample : candidates) {
    by_elements[shape_elements(sample.shape)].push_back(std::move(sample));
  }
  double median = 0;
  size_t smaller = 0;
  for (const auto& [elements, alike] : by_elements) {
    if (2 * smaller <= candidates.size()) median = elements;
    smaller += alike.size();
  }

  std::map<double, TimedSample> chosen;
  int refused = 0;
  const auto nearest = [](auto& samples, double elements) {
    return std::ranges::min_element(
        samples, {}, [&](const auto& entry) { return std::abs(std::log(entry.first / elements)); });
  };
  const auto choose_near = [&](double wanted) {
    while (!by_elements.empty() && refused < kMostRefusedSamples) {
      auto& [elements, alike] = *nearest(by_elements, wanted);
      const double other = chosen.empty() ? 0 : nearest(chosen, elements)->first;
      if (elements < kSimilarShapes * other && other < kSimilarShapes * elements) return;
      // A padded batch is as long as its longest request, so a longer one stands for its bucket.
      std::ranges::stable_sort(alike, {},
                               [](const auto& each) { return elements_of(each.inputs); });
      const TimedSample& sample = alike[3 * alike.size() / 4];
      try {
        run(sample.inputs);
        chosen.emplace(elements, sample);
        return;
      } catch (const std::runtime_error& error) {
        const auto* failure = dynamic_cast<const ExecutionError*>(&error);
        if (failure && failure->fault() != Fault::kModel && failure->fault() != Fault::kMemory)
          throw;
        log::warn("{}: sample_inputs: model '{}' fails on a sample of shape {}: {}",
                  config.samples_origin.text(), config.spec.name, sample.shape, error.what());
      }
      ++refused;
      by_elements.erase(double{elements});
    }
  };
  if (by_elements.empty()) return {};
  const double least = by_elements.begin()->first;
  const double most = by_elements.rbegin()->first;
  for (const double wanted : {most, median, least}) choose_near(wanted);
  if (most > kDistantShapes * median) choose_near(std::sqrt(most * median));
  if (chosen.empty()) return {};
  nearest(chosen, median)->second.is_typical = true;
  std::vector<TimedSample> timed;
  timed.reserve(chosen.size());
  for (auto& [elements, sample] : chosen) timed.push_back(std::move(sample));
  return timed;
}

}  // namespace cotenant
