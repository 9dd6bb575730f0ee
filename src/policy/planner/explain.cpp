#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "policy/arrivals.h"
#include "policy/planner/forecast.h"
#include "policy/planner/packer.h"
#include "policy/planner/policies.h"
#include "policy/planner/services.h"

// Every figure that an obstacle offers has been planned with, by the same policy.
namespace cotenant::planner {
namespace {

using Kind = Obstacle::Kind;

constexpr double kProbeEffort = 0.03;
constexpr int kMostDevicesToTry = 400;

// A count past this, and far past what there is, comes from a probe alone: a full search for so
// many devices is slow.
constexpr int kMostDevicesToConfirm = 32;

double round_up(double value) {
  const double scale = std::pow(10, 2 - std::floor(std::log10(value)));
  return std::ceil(value * scale - 1e-9) / scale;
}

// A model's or a pipeline's.
ModelSpec& spec_named(PlanInput& input, const std::string& name) {
  for (PipelineSpec& pipeline : input.pipelines) {
    if (pipeline.whole.name == name) return pipeline.whole;
  }
  return *std::ranges::find(input.models, name, &ModelSpec::name);
}

// The input with no requests but one model's or pipeline's.
PlanInput only(PlanInput input, const std::string& name) {
  std::erase_if(input.pipelines, [&](const PipelineSpec& p) { return p.whole.name != name; });
  std::erase_if(input.models, [&](const ModelSpec& model) {
    return model.name != name &&
           (input.pipelines.empty() ||
            std::ranges::count(input.pipelines[0].stages, model.name, &StageSpec::model) == 0);
  });
  for (ModelSpec& model : input.models) {
    if (model.name != name) model.rate = 0, model.slo_ms.reset(), model.arrivals.clear();
  }
  return input;
}

// With enough devices of every kind for any plan that is likely.
PlanInput with_plenty(PlanInput input) {
  const int extra = 4 * std::min(device_lower_bound(input), kMostDevicesToTry) +
                    static_cast<int>(demands_of(input, {}).size()) + 16;
  for (DeviceSpec& device : input.devices) device.count += extra;
  return input;
}

class Explainer {
 public:
  Explainer(const PlanInput& input, const PlanOptions& options)
      : input_(input), options_(options), probe_{.effort = options.effort * kProbeEffort} {}

  std::vector<Obstacle> run() {
    std::vector<Obstacle> obstacles = plain_obstacles(Problem(input_));
    if (!options_.explain) return obstacles.empty() ? std::vector{shortage()} : obstacles;
    if (std::ranges::count(obstacles, Kind::kSlo, &Obstacle::kind) < std::ssize(obstacles)) {
      // While a model cannot run at all, no SLO can be tried.
      for (Obstacle& obstacle : obstacles) obstacle.slo_ms.reset();
      return obstacles;
    }
    if (obstacles.empty()) {
      Obstacle obstacle = shortage();
      if (offer_devices(obstacle) || device_lower_bound(input_) > kMostDevicesToTry) {
        return {with_offers(obstacle)};
      }
      obstacles = too_tight();
      if (obstacles.empty()) return {with_offers(obstacle)};
    }
    for (Obstacle& obstacle : obstacles) offer_slo(obstacle);
    if (!settle_slos(obstacles)) {
      Obstacle obstacle = shortage();
      obstacle.message = "with those SLOs, " + obstacle.message;
      offer_devices(obstacle);
      obstacles.push_back(with_offers(obstacle));
    }
    for (Obstacle& obstacle : obstacles) {
      if (obstacle.kind == Kind::kSlo && obstacle.slo_ms) {
        obstacle.slo_ms = round_up(*obstacle.slo_ms / part_of_slo(input_, obstacle.model));
        obstacle.message +=
            fmt::format("; the nearest SLO that works is {:g} ms", *obstacle.slo_ms);
      }
    }
    return obstacles;
  }

 private:
  // The least x from `low` to `high`, to about 2%, whose input has a plan. It probes with little
  // effort, and then confirms with the caller's own options.
  template <typename Change>
  std::optional<double> least_that_works(double low, double high, Change changed) const {
    const auto works = [&](double x) { return run_policy(changed(x), probe_).has_value(); };
    double good = round_up(low * 1.3);
    for (double step = 1.5; !works(good); step *= step) {
      if (good >= high) return std::nullopt;
      low = good;
      good = round_up(std::min(high, good * step));
    }
    while (good > low * 1.03) {
      const double middle = round_up(std::sqrt(low * good));
      (works(middle) ? good : low) = middle;
    }
    for (int i = 0; i < 3; ++i, good = round_up(good * 1.05)) {
      if (run_policy(changed(good), options_)) return good;
    }
    return std::nullopt;
  }

  static PlanInput with_more(PlanInput input, size_t spec, int extra) {
    input.devices[spec].count += extra;
    return input;
  }

  // Names the demand that takes the most.
  Obstacle shortage() const {
    const Problem problem(input_);
    const Packer packer(input_.devices, problem.slice_types, problem.demands);
    std::map<std::string, double> needs;
    for (size_t d = 0; d < problem.demands.size(); ++d) {
      needs[problem.demands[d].owner] += packer.prices()[d] * problem.demands[d].rate;
    }
    const auto& [name, need] =
        *std::ranges::max_element(needs, {}, [](auto& n) { return n.second; });
    const int count = device_count(input_.devices);
    if (const double filled = memory_bound(input_, problem.demands); filled > count) {
      return {.kind = Kind::kMemory,
              .model = name,
              .message = fmt::format("the models' memory would fill {:.3g} devices, and there are "
                                     "{}; '{}' is the busiest of them",
                                     filled, count, name)};
    }
    return {.model = name,
            .message = fmt::format(
                "{} no room for every model at its rate and SLO; '{}' needs the most{}",
                count == 1 ? "the one device has" : fmt::format("the {} devices have", count), name,
                std::isfinite(need) ? fmt::format(", about {:.3g} of a device", need) : "")};
  }

  bool offer_devices(Obstacle& obstacle) const {
    const int bound = device_lower_bound(input_);
    if (bound > kMostDevicesToTry) return false;
    const bool confirms =
        bound <= std::max(kMostDevicesToConfirm, 2 * device_count(input_.devices));
    const PlanInput plenty = with_plenty(input_);
    for (size_t spec = 0; spec < input_.devices.size(); ++spec) {
      const int spare = plenty.devices[spec].count - input_.devices[spec].count;
      const PlanInput roomy = with_more(input_, spec, spare);
      const auto plan = run_policy(roomy, confirms ? options_ : probe_);
      if (!plan) continue;
      const auto used = std::ranges::count_if(plan->devices, [&](const DevicePlan& device) {
        return &spec_of(roomy.devices, device.device) == &roomy.devices[spec];
      });
      int extra = std::max(1, static_cast<int>(used) - input_.devices[spec].count);
      while (confirms && extra < spare && !run_policy(with_more(input_, spec, extra), options_))
        ++extra;
      obstacle.devices = device_count(input_.devices) + extra;
      obstacle.message +=
          fmt::format("; {}{} devices would do", confirms ? "" : "about ", *obstacle.devices);
      if (input_.devices.size() > 1) {
        obstacle.message +=
            fmt::format(", with {} more like entry {} of `devices`", extra, spec + 1);
      }
      return true;
    }
    return false;
  }

  Obstacle with_offers(Obstacle obstacle) const {
    const int bound = device_lower_bound(input_);
    if (bound > kMostDevicesToTry)
      obstacle.message += fmt::format("; it takes at least {} devices", bound);

    const auto two_digits = [](double divisor) {
      const double scale = std::pow(10, 1 - std::floor(std::log10(1 / divisor)));
      return std::floor(scale / divisor) / scale;
    };
    const double least = std::max(1.0, (bound - 1.0) / device_count(input_.devices));
    const auto divisor = least_that_works(least, least * 1e4, [&](double x) {
      PlanInput lighter = input_;
      for (ModelSpec* spec : services_of(lighter)) scale_rate(*spec, two_digits(x));
      return lighter;
    });
    if (divisor) {
      obstacle.rate_factor = two_digits(*divisor);
      PlanInput copy = input_;
      ModelSpec& spec = spec_named(copy, obstacle.model);
      scale_rate(spec, *obstacle.rate_factor);
      obstacle.message += fmt::format("; {:g}% of every rate would fit ({:g} req/s for '{}')",
                                      100 * *obstacle.rate_factor, spec.rate, obstacle.model);
    }
    return obstacle;
  }

  static void scale_rate(ModelSpec& model, double factor) {
    if (model.rate == 0 && !model.arrivals.empty()) model.rate = trace_rate(model.arrivals);
    model.rate *= factor;
    for (Time& arrival : model.arrivals) arrival = scaled(arrival, 1 / factor);
  }

  // Those that have no plan even by themselves and with devices to spare.
  std::vector<Obstacle> too_tight() const {
    std::vector<Obstacle> obstacles;
    for (const Demand& demand : stated_demands(input_, {})) {
      if (!demand.has_slo || std::ranges::count(obstacles, demand.owner, &Obstacle::model) > 0 ||
          run_policy(with_plenty(only(input_, demand.owner)), probe_)) {
        continue;
      }
      obstacles.push_back({.kind = Kind::kSlo,
                           .model = demand.owner,
                           .message = fmt::format(
                               "{}, which leaves a request too little time to wait for its batch",
                               cannot_meet(input_, demand.owner, demand.slo_ms)),
                           .slo_ms = demand.slo_ms});
    }
    return obstacles;
  }

  // Starts from obstacle.slo_ms, an SLO that is known to be too short.
  void offer_slo(Obstacle& obstacle) {
    const double low = *obstacle.slo_ms;
    const PlanInput alone = only(input_, obstacle.model);
    for (const bool plenty : {false, true}) {
      obstacle.slo_ms = least_that_works(low, 100 * low, [&](double slo_ms) {
        PlanInput changed = alone;
        spec_named(changed, obstacle.model).slo_ms = slo_ms;
        return plenty ? with_plenty(changed) : changed;
      });
      if (obstacle.slo_ms) break;
    }
    spec_named(input_, obstacle.model).slo_ms = obstacle.slo_ms;
  }

  // SLOs that work alone may not beside the other models. This lengthens them until they do.
  bool settle_slos(std::vector<Obstacle>& obstacles) const {
    if (run_policy(input_, options_)) return true;
    const auto factor = least_that_works(1, 100, [&](double x) {
      PlanInput changed = input_;
      for (const Obstacle& obstacle : obstacles) {
        if (obstacle.slo_ms)
          spec_named(changed, obstacle.model).slo_ms = round_up(*obstacle.slo_ms * x);
      }
      return changed;
    });
    for (Obstacle& obstacle : obstacles) {
      if (factor && obstacle.slo_ms) obstacle.slo_ms = round_up(*obstacle.slo_ms * *factor);
    }
    return factor.has_value();
  }

  PlanInput input_;
  const PlanOptions& options_;
  PlanOptions probe_;
};

}  // namespace

std::vector<Obstacle> explain(const PlanInput& input, const PlanOptions& options) {
  return Explainer(input, options).run();
}

}  // namespace cotenant::planner

namespace cotenant {

std::optional<int> devices_needed(const PlanInput& input, const PlanOptions& options) {
  auto plan = planner::run_policy(input, options);
  if (!plan) plan = planner::run_policy(planner::with_plenty(input), options);
  return plan ? std::optional(static_cast<int>(plan->devices.size())) : std::nullopt;
}

}  // namespace cotenant
