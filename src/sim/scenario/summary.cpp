#include "sim/scenario/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "util/plural.h"
#include "util/text.h"

namespace cotenant::sim {
namespace {

std::string verdict(const ModelSpec& spec, const ModelResult& result) {
  if (!spec.slo_ms || result.requests == 0) return "";
  return result.attains(spec.percentile) ? "met" : "MISSED";
}

std::string format_jobs(const Run& run) {
  std::vector<std::vector<std::string>> rows = {
      {"job", "device", "share", "asleep", "restarts", "speed", "work, s", "finished at, s"}};
  for (const JobSpec& spec : run.settings.jobs) {
    const JobResult& job = run.results.jobs.at(spec.name);
    const TrainingResult& device = run.results.training.at(spec.device);
    rows.push_back({spec.name, fmt::to_string(spec.device),
                    fmt::format("{:.0f}%", 100 * device.share),
                    fmt::format("{:.0f}%", 100 * device.sleep), fmt::to_string(device.restarts),
                    fmt::format("{:.1f}%", 100 * job.speed), fmt::format("{:.1f}", job.work_s),
                    job.finished_s ? fmt::format("{:.1f}", *job.finished_s) : "-"});
  }
  if (run.settings.jobs.size() == 1) return format_table(rows);
  return format_table(rows) +
         fmt::format("Together they work at {:.1f}% of the speed of one job alone.\n",
                     100 * run.training_speed());
}

std::string format_highest_rates(const Run& run) {
  if (*run.highest_load == 0) return "No rate is low enough for this plan to hold every SLO.\n";
  std::vector<std::vector<std::string>> rows = {{"model", "highest req/s"}};
  for (const ModelSpec* spec : services_of(run.input)) {
    if (run.highest_rate(*spec) == 0) continue;
    rows.push_back({spec->name, fmt::format("{:.1f}", run.highest_rate(*spec))});
  }
  return fmt::format("This plan holds every SLO up to {:.2f} times the configured rates:\n{}",
                     *run.highest_load, format_table(rows));
}

}  // namespace

std::string format_attainment(double fraction) {
  return fmt::format("{:.2f}%", std::floor(fraction * 1e4 + 1e-9) / 100);
}

double Run::highest_rate(const ModelSpec& spec) const {
  return offered_rate(spec, settings) / settings.load * highest_load.value_or(0);
}

double Run::mean_devices() const {
  double device_seconds = 0;
  Time until = settings.length;
  for (const Layout& layout : std::views::reverse(results.layouts)) {
    const Duration lasted = std::exchange(until, layout.since) - layout.since;
    device_seconds += static_cast<double>(layout.plan.devices.size()) * to_seconds(lasted);
  }
  return device_seconds / to_seconds(settings.length);
}

double Run::training_speed() const {
  std::vector<JobSpec> jobs = settings.jobs;
  std::ranges::sort(jobs, {}, &JobSpec::start);
  double work_s = 0;
  double present_s = 0;
  double counted_until_s = 0;
  for (const JobSpec& spec : jobs) {
    const JobResult& job = results.jobs.at(spec.name);
    const double start_s = to_seconds(spec.start);
    const double end_s =
        job.speed > 0 ? start_s + job.work_s / job.speed : to_seconds(settings.length);
    work_s += job.work_s;
    present_s += std::max(0.0, end_s - std::max(start_s, counted_until_s));
    counted_until_s = std::max(counted_until_s, end_s);
  }
  return present_s > 0 ? work_s / present_s : 0;
}

std::vector<std::vector<std::string>> model_table(const Run& run) {
  std::vector<std::vector<std::string>> rows = {
      {"model", "requests", "refused", "batch", "mean, ms", "p99, ms", "SLO, ms", "on time", ""}};
  for (const ModelSpec* spec : services_of(run.input)) {
    const ModelResult& result = run.results.models.at(spec->name);
    const auto measured = [&](double value) {
      return result.answered > 0 ? fmt::format("{:.1f}", value) : "-";
    };
    rows.push_back({spec->name, fmt::to_string(result.requests),
                    fmt::to_string(result.requests - result.answered), measured(result.mean_batch),
                    measured(result.mean_ms), measured(result.p99_ms),
                    spec->slo_ms ? fmt::to_string(*spec->slo_ms) : "-",
                    result.requests > 0 ? format_attainment(result.attainment()) : "-",
                    verdict(*spec, result)});
  }
  return rows;
}

std::string describe(const Run& run) {
  if (run.settings.replan_period) {
    const size_t changes = run.results.layouts.size() - 1;
    return fmt::format(
        "Simulated {:g} s with seed {}. Slices changed {}, on {:.2f} devices on average.",
        to_seconds(run.settings.length), run.settings.seed, counted(changes, "time"),
        run.mean_devices());
  }

  return fmt::format("Simulated {:g} s of a plan for {}, with seed {}.",
                     to_seconds(run.settings.length), counted(run.plan.devices.size(), "device"),
                     run.settings.seed);
}

std::vector<std::string> assumptions(const Run& run) {
  const Settings& settings = run.settings;
  std::vector<std::string> notes;
  notes.reserve(run.input.forwarded.size());
  for (const std::string& name : run.input.forwarded) {
    notes.push_back(
        fmt::format("'{}' runs upstream, and its requests are not simulated.", printable(name)));
  }
  if (settings.load != 1) notes.push_back(fmt::format("Every rate is times {}.", settings.load));
  if (settings.request_overhead + settings.batch_overhead > Duration(0)) {
    notes.push_back(fmt::format("Overheads are {} ms a request and {} ms a batch.",
                                to_ms(settings.request_overhead), to_ms(settings.batch_overhead)));
  }
  if (settings.drift != 1 || settings.jitter > 0) {
    notes.push_back(fmt::format("Batches take {} times their profile, and vary by {:g}%.",
                                settings.drift, 100 * settings.jitter));
  }
  if (!settings.jobs.empty()) {
    const DeviceModel& model = settings.device;
    notes.push_back(
        fmt::format("Jobs are under the `{}` policy. Speed is relative to the job running alone.",
                    training_policy_names()[static_cast<int>(settings.governor.policy)]));
    notes.push_back(fmt::format(
        "A job slows inference up to {} times. A pause takes {} ms, and a change of share {} s.",
        model.slowdown, to_ms(model.pause_delay), to_seconds(model.restart_cost)));
  }
  return notes;
}

std::string format_text(const Run& run) {
  std::string text = describe(run) + "\n";
  for (const std::string& note : assumptions(run)) text += note + "\n";
  text += "\n" + format_table(model_table(run));
  if (!run.settings.jobs.empty()) text += "\n" + format_jobs(run);
  if (run.highest_load) text += "\n" + format_highest_rates(run);
  return text;
}

}  // namespace cotenant::sim
