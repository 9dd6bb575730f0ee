#include "verify/verification.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "client/flows.h"
#include "client/remote_model.h"
#include "policy/planner/forecast.h"
#include "policy/planner/services.h"
#include "policy/stages.h"
#include "util/clock.h"
#include "util/log.h"
#include "verify/requests.h"
#include "verify/stretch.h"

namespace cotenant::verify {
namespace {

// These are parts of the whole length.
constexpr double kWarmingPart = 0.03;
constexpr double kPlannedPart = 0.45;
constexpr double kSecondLookPart = 0.22;  // For a verdict that is unclear.
constexpr double kSearchPart = 0.1;       // Each trial at another load.

constexpr double kLongestWarmingS = 2;
constexpr size_t kMostTrials = 12;
constexpr double kSearchPrecision = 1.05;
constexpr double kLeastStep = 1.3;
constexpr double kBlocksPerTrial = 30;
constexpr double kLeastPatienceMs = 2000;

// Times from 0 that repeat with a period of about `length`, and are not due again before it.
std::vector<Time> lasting(std::vector<Time> times, Duration length) {
  times.push_back(length);
  return times;
}

// A pipeline is late when any stage is, and takes as long as its longest path.
void promise_stages(const PipelineSpec& pipeline, std::map<std::string, ModelForecast>& forecasts,
                    Promise& promise) {
  const auto of = [&](int stage) -> const ModelForecast& {
    return forecasts[stage_name(pipeline.whole.name, pipeline.stages[stage].model)];
  };
  const auto tail_of = [&](int stage) { return from_ms(of(stage).tail_ms); };
  const std::vector<Duration> after = time_needed_after(pipeline, tail_of);
  for (int stage = 0; stage < std::ssize(after); ++stage) {
    promise.attainment = std::max(0.0, promise.attainment - (1 - of(stage).attainment));
    promise.tail_ms = std::max(promise.tail_ms, to_ms(tail_of(stage) + after[stage]));
  }
}

class Verifier {
 public:
  Verifier(const LocalServer& server, const PlanInput& input, const Plan& plan, Duration length)
      : server_(server), length_(length) {
    const Config& config = server.config();
    const auto is_served = [&](const std::string& name) {
      return std::ranges::any_of(config.models,
                                 [&](const auto& model) { return model.spec.name == name; }) ||
             std::ranges::any_of(config.pipelines,
                                 [&](const auto& each) { return each.spec.whole.name == name; });
    };
    for (const ModelSpec* spec : services_of(input)) {
      if (!is_served(spec->name) || (spec->rate == 0 && spec->arrivals.empty())) continue;
      specs_.push_back(*spec);
      if (!spec->arrivals.empty()) specs_.back().rate = trace_rate(spec->arrivals);
      requests_.push_back(requests_for(server, input.profiles, spec->name));
    }
    result_.not_sent = server.left_out();
    make_promises(input, plan);
  }

  Verification run() && {
    const Time end = clock_now() + length_;
    send(1, std::min(kWarmingPart, kLongestWarmingS / to_seconds(length_)));
    log::info("sending the planned traffic for {:.3g} s", kPlannedPart * to_seconds(length_));
    Trial planned = send(1, kPlannedPart);
    if (planned.verdict == Verdict::kUnclear) {
      const Trial more = send(1, kSecondLookPart);
      for (size_t i = 0; i < specs_.size(); ++i) planned.tallies[i].append(more.tallies[i]);
      judge(planned);
    }
    result_.trials.push_back(std::move(planned));
    while (const std::optional<double> load = next_load()) {
      log::info("trying {:.3g} times that traffic", *load);
      Trial trial = send(*load, kSearchPart);
      if (!is_evidence(trial)) break;
      result_.trials.push_back(std::move(trial));
      if (clock_now() + scaled(length_, kSearchPart / 2) > end) break;
    }
    return std::move(result_);
  }

 private:
  // The plan is sized for a whole log, and may well miss more in its busiest stretch. So where only
  // that is sent, the forecast is of that stretch, and no more is asked than the forecast.
  void make_promises(PlanInput input, const Plan& plan) {
    const Duration length = scaled(length_, kPlannedPart);
    const Time start = busiest_start(specs_, length);
    for (ModelSpec* spec : services_of(input)) {
      if (spec->arrivals.empty() || trace_length(spec->arrivals) <= length) continue;
      std::vector<Time> times = stretch_of(spec->arrivals, start, length);
      if (times.empty()) continue;
      const Time first = times.front();
      for (Time& time : times) time -= first;
      spec->arrivals = lasting(std::move(times), length);
      result_.cuts_logs = true;
    }
    headroom_ = plan_headroom(input, plan);
    std::map<std::string, ModelForecast> forecasts;
    for (const ModelForecast& each : forecast(input, plan)) forecasts[each.name] = each;
    for (const ModelSpec& spec : specs_) {
      Promise promise{spec, spec.percentile / 100};
      const auto pipeline = std::ranges::find_if(
          input.pipelines, [&](const PipelineSpec& each) { return each.whole.name == spec.name; });
      if (pipeline != input.pipelines.end()) {
        promise_stages(*pipeline, forecasts, promise);
      } else {
        promise.attainment = forecasts[spec.name].attainment;
        promise.tail_ms = forecasts[spec.name].tail_ms;
      }
      if (result_.cuts_logs) promise.goal = std::min(promise.goal, promise.attainment);
      result_.promises.push_back(std::move(promise));
    }
  }

  // A model without an SLO is promised only its throughput. A backlog that keeps growing passes
  // this limit before the trial ends.
  static double limit_ms(const Promise& promise, Duration length) {
    return promise.spec.slo_ms.value_or(
        std::max({kLeastPatienceMs / 2, 3 * promise.tail_ms, to_ms(length) / 10}));
  }

  client::Flow flow_for(size_t index, double load, Time start, Duration length) const {
    const ModelSpec& spec = specs_[index];
    const uint64_t seed = seed_for(sent_trials_, spec.name);
    client::Flow flow{Arrivals::poisson(load * spec.rate, seed), length, {}, seed};
    if (!spec.arrivals.empty()) {
      std::vector<Time> times = stretch_of(spec.arrivals, start, scaled(length, load));
      for (Time& time : times) time = scaled(time, 1 / load);
      flow.arrivals = Arrivals::traced(lasting(std::move(times), length));
    }
    const RequestSet& set = requests_[index];
    for (const size_t request : set.deck) flow.requests.push_back(&set.requests[request]);
    return flow;
  }

  // A trial of the search ends as soon as it cannot hold, before its backlog grows long.
  Trial send(double load, double part) {
    ++sent_trials_;
    const Duration length = scaled(length_, part);
    const Time start = busiest_start(specs_, scaled(length, load));
    std::vector<client::Flow> flows;
    std::vector<double> allowed_late;
    double patience_ms = kLeastPatienceMs;
    for (size_t i = 0; i < specs_.size(); ++i) {
      flows.push_back(flow_for(i, load, start, length));
      const size_t requests = Arrivals(flows[i].arrivals).until(length).size();
      allowed_late.push_back((1 - result_.promises[i].goal) * static_cast<double>(requests) + 1e-6);
      patience_ms = std::max(patience_ms, 2 * limit_ms(result_.promises[i], length));
    }

    Trial trial{load, std::vector<Tally>(specs_.size())};
    bool is_lost = false;
    std::string refusal;
    const auto answered = [&](const client::Exchange& exchange, const client::Response& response) {
      const size_t i = exchange.flow;
      const auto block = static_cast<size_t>(kBlocksPerTrial * to_ms(exchange.due) / to_ms(length));
      const double ms = to_ms(exchange.latency);
      Tally& tally = trial.tallies[i];
      if (response.status == 200) {
        tally.add_served(block, ms, ms <= limit_ms(result_.promises[i], length));
      } else {
        tally.add_failed(block);
      }
      if ((response.status == 400 || response.status == 413) && refusal.empty()) {
        refusal = fmt::format(
            "'{}' refuses an input that --verify sends it; check sample_inputs. "
            "It said: {}",
            specs_[i].name, client::error_of(response));
      }
      is_lost |= load != 1 && static_cast<double>(tally.late()) > allowed_late[i];
    };
    client::send_flows(server_.target(), flows, from_ms(patience_ms), answered,
                       [&] { return is_lost || !refusal.empty(); });
    if (!refusal.empty()) throw InputError("{}: {}", server_.config().file.string(), refusal);
    judge(trial);
    return trial;
  }

  static bool has_requests(const Trial& trial) {
    return std::ranges::any_of(trial.tallies,
                               [](const Tally& each) { return each.requests() > 0; });
  }

  void judge(Trial& trial) const {
    trial.verdict = has_requests(trial) ? Verdict::kHeld : Verdict::kUnclear;
    for (size_t i = 0; i < specs_.size(); ++i) {
      if (trial.tallies[i].requests() == 0) continue;
      trial.verdict = std::max(trial.verdict, trial.tallies[i].verdict(result_.promises[i].goal));
    }
  }

  // A light trial may send nothing at all, or nothing to a model that missed at the planned rates.
  bool is_evidence(const Trial& trial) const {
    for (size_t i = 0; i < specs_.size(); ++i) {
      const Tally& planned = result_.trials.front().tallies[i];
      const bool missed =
          planned.requests() > 0 && planned.verdict(result_.promises[i].goal) != Verdict::kHeld;
      if (missed && trial.tallies[i].requests() == 0) return false;
    }
    return has_requests(trial);
  }

  // Steps grow until the verdict changes, starting from the planner's estimate. Then it bisects.
  std::optional<double> next_load() const {
    if (result_.trials.size() == kMostTrials) return std::nullopt;
    const std::optional<double> held = result_.highest_held();
    const std::optional<double> missed = result_.lowest_missed();
    const double step = std::pow(kLeastStep, static_cast<double>(result_.trials.size()));
    if (!held) return *missed / step;
    if (!missed) return std::max(*held * step, headroom_);
    if (*missed <= *held * kSearchPrecision) return std::nullopt;
    return std::sqrt(*held * *missed);
  }

  const LocalServer& server_;
  Duration length_;
  std::vector<ModelSpec> specs_;
  std::vector<RequestSet> requests_;
  double headroom_ = 1;
  uint64_t sent_trials_ = 0;
  Verification result_;
};

}  // namespace

std::optional<double> Verification::highest_held() const {
  std::optional<double> load;
  for (const Trial& trial : trials) {
    if (trial.verdict == Verdict::kHeld) load = std::max(load.value_or(0), trial.load);
  }
  return load;
}

std::optional<double> Verification::lowest_missed() const {
  std::optional<double> load;
  for (const Trial& trial : trials) {
    if (trial.verdict != Verdict::kHeld) load = std::min(load.value_or(HUGE_VAL), trial.load);
  }
  return load;
}

Verification verify_plan(const LocalServer& server, const PlanInput& input, const Plan& plan,
                         Duration length) {
  return Verifier(server, input, plan, length).run();
}

}  // namespace cotenant::verify
