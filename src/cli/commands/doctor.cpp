#include <fmt/ranges.h>

#include <cstdlib>

#include "cli/command.h"
#include "device/cuda/child_process.h"
#include "device/cuda/discovery.h"
#include "device/cuda/nvml.h"
#include "device/cuda/probe_kernels.h"
#include "device/cuda/slice_trial.h"
#include "device/gpus.h"
#include "job/gpu/probe.h"
#include "job/mps/daemon.h"
#include "job/protocol/channel.h"
#include "model/hub/converter.h"
#include "util/files.h"
#include "util/json.h"
#include "util/python.h"
#include "util/text.h"
#include "worker/engines/table.h"

namespace cotenant::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr Duration kPatience = std::chrono::seconds(60);

// Every mechanism's entry starts so.
Json finding(bool ok, const std::string& summary) { return {{"ok", ok}, {"summary", summary}}; }

Json finding(bool ok, const std::string& summary, const Json& asked, const Json& measured) {
  return {{"ok", ok}, {"summary", summary}, {"asked", asked}, {"measured", measured}};
}

// A trial that crashes or hangs is a finding too.
Json in_own_process(const std::function<Json()>& trial) {
  try {
    return Json::parse(in_child_process([&] { return json_text(trial()); }, kPatience));
  } catch (const std::exception& error) {
    return finding(false, error.what());
  }
}

Json gpu_json(GpuInfo gpu, int index) {
  Json json = {{"index", index},   {"name", gpu.name},
               {"uuid", gpu.uuid}, {"capability", fmt::format("{:.1f}", gpu.capability / 10.0)},
               {"sms", gpu.sms},   {"memory_mib", gpu.memory_bytes >> 20}};
  try {
    gpu = examine_gpu(gpu.uuid);
  } catch (const std::runtime_error& error) {
    json["problem"] = error.what();
  }
  json["units"] = gpu.units;
  json["sms_per_unit"] = gpu.sms_per_unit;
  return json;
}

Json slices_finding(const std::string& uuid) {
  Gpu& gpu = Gpu::with_uuid(uuid);
  if (gpu.info().units == 1) {
    return finding(false, gpu.info().why_whole + "; models will take turns on the whole GPU");
  }
  const SliceTrial trial = try_slices(gpu);
  const bool ok = trial.is_confined(gpu.info().mps_attached);
  return finding(
      ok,
      fmt::format(
          "asked for two of {} SMs; they ran on {}, and shared {}; a kernel took {:.1f} ms "
          "alone and {:.1f} ms beside a busy neighbour{}",
          trial.asked_sms, trial.measured_sms, trial.shared_sms, trial.alone_ms, trial.beside_ms,
          ok ? "" : fmt::format("; do without slices, by slice_sizes: [{}]", gpu.info().units)),
      {{"sms", trial.asked_sms}},
      {{"sms", trial.measured_sms},
       {"shared_sms", trial.shared_sms},
       {"alone_ms", trial.alone_ms},
       {"beside_ms", trial.beside_ms},
       {"creation_ms", trial.creation_ms},
       {"under_mps", gpu.info().mps_attached}});
}

Json mps_finding(const mps::Membership& daemon, const job::JobProbe& probe, const GpuInfo& gpu) {
  const std::string instead = "; jobs will run only while inference is idle";
  if (!daemon) return finding(false, daemon.reason + instead);
  if (!probe.gated) {
    return in_own_process([&] {
      const bool attached = Gpu::with_uuid(gpu.uuid).info().mps_attached;
      return finding(attached,
                     attached ? "a client attached" : "a client did not attach" + instead);
    });
  }
  return finding(probe.attached,
                 probe.attached
                     ? fmt::format("a job asked for {}% of {} SMs, attached, and was given {}",
                                   probe.percent, gpu.sms, probe.multiprocessors)
                     : "the daemon runs, but a job did not attach to it" + instead,
                 {{"percent", probe.percent}},
                 {{"attached", probe.attached},
                  {"listed_by_daemon", probe.listed},
                  {"sms", probe.multiprocessors},
                  {"private_daemon", daemon.is_private}});
}

Json gate_finding(const job::JobProbe& probe) {
  if (!probe.gated) return finding(false, probe.reason + "; jobs will be paused by signals");
  return finding(probe.pauses > 0 && probe.launches_while_shut == 0,
                 fmt::format("asked for {:g} ms of work in flight; {} pauses took {:.2f} ms at the "
                             "median and {:.2f} ms at most; {} launches got past",
                             probe.in_flight_ms, probe.pauses, probe.median_pause_ms,
                             probe.longest_pause_ms, probe.launches_while_shut),
                 {{"in_flight_ms", probe.in_flight_ms}},
                 {{"pauses", probe.pauses},
                  {"median_pause_ms", probe.median_pause_ms},
                  {"longest_pause_ms", probe.longest_pause_ms},
                  {"launches", probe.launches},
                  {"launches_while_shut", probe.launches_while_shut}});
}

Json nvml_finding(const std::string& uuid) {
  if (const std::string problem = nvml::why_unavailable(); !problem.empty()) {
    return finding(false, problem + "; Xids, counters and jobs' memory will not be seen");
  }
  const std::pair<const char*, bool> features[] = {
      {"memory", nvml::memory(uuid) && nvml::memory_by_process(uuid)},
      {"xids", nvml::XidWatch({uuid}, [](const std::string&, uint64_t) {}).is_watching()},
      {"counters", nvml::Counters(uuid).are_available()}};
  Json measured;
  std::vector<std::string> words;
  for (const auto& [name, works] : features) {
    measured[name] = works;
    words.push_back(fmt::format("{} {}", name, works ? "yes" : "no"));
  }
  return finding(features[0].second, fmt::format("{}", fmt::join(words, ", ")), Json::object(),
                 measured);
}

Json engine_finding(const std::string& engine) {
  const std::string problem = why_engine_lacks_gpu(engine);
  return finding(problem.empty(), problem.empty() ? "can run models on a GPU" : problem);
}

Json hub_finding() try {
  const HubPackages found = find_hub_packages();
  const std::string python = fmt::format("{} is Python {}", python_program(), found.python_version);
  Json json = finding(found.missing.empty(),
                      found.missing.empty()
                          ? python + ", and has the packages for hub models"
                          : fmt::format("{}, and lacks packages that hub models may need: {}",
                                        python, found.command));
  json["measured"] = {{"python", found.python_version}, {"missing", found.missing}};
  return json;
} catch (const InputError& error) {
  return finding(false, error.what());
}

[[noreturn]] void launch_for_ever() {
  constexpr int kLaunchesPerWait = 1000;
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "2", 0);  // As a job has under MPS, not as a server.
  Gpu& gpu = Gpu::with_uuid(list_gpus_here().front().uuid);
  const std::shared_ptr<GpuStream> stream = gpu.lease_stream(0, gpu.info().units);
  const ProbeKernels kernels(gpu);
  while (true) {
    for (int i = 0; i < kLaunchesPerWait; ++i)
      kernels.spin(*stream, std::chrono::microseconds(100));
    stream->wait();
  }
}

void print_for_people(const Json& report) {
  const auto line = [](const std::string& name, const char* verdict, const std::string& text) {
    fmt::print("{:<7} {:<3} {}\n", name, verdict, printable(text));
  };
  const Json& cuda = report["cuda"];
  if (!cuda["available"].get<bool>()) {
    fmt::print("no GPU can be used: {}\n", printable(cuda["reason"].get<std::string>()));
  }
  for (const Json& gpu : cuda.value("gpus", Json::array())) {
    const bool fails = gpu.contains("problem");
    line(fmt::format("GPU {}", gpu["index"].get<int>()), fails ? "NO" : "ok",
         fmt::format("{}, {} MiB, driver for CUDA {}; {}", gpu["name"].get<std::string>(),
                     gpu["memory_mib"].get<int>(), cuda["driver"].get<std::string>(),
                     fails ? gpu["problem"].get<std::string>()
                           : fmt::format("{} SMs, as {} x {}", gpu["sms"].get<int>(),
                                         gpu["units"].get<int>(), gpu["sms_per_unit"].get<int>())));
  }
  for (const auto& [name, entry] : report.items()) {
    if (!entry.contains("ok")) continue;
    line(name, entry["ok"].get<bool>() ? "ok" : "NO", entry["summary"].get<std::string>());
  }
}

// This process never initialises CUDA: each trial has a process of its own, as it would in use.
class Doctor : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.flag("--json", json_, "Print the findings as JSON");
    arguments.add("--gpu", index_, "The GPU to try the mechanisms on").range(0, 4096);
    arguments.add("--socket", socket_, "Use the MPS daemon of the server with this job socket")
        .shown_as("PATH");
    arguments.flag("--be-job", is_job_,
                   "Launch short kernels for ever, as doctor's trial job does");
  }

  int run() override {
    if (is_job_) launch_for_ever();
    Json report = {{"version", 1}};
    std::vector<GpuInfo> gpus;
    try {
      gpus = find_gpus();
    } catch (const std::runtime_error& error) {
      report["cuda"] = {{"available", false}, {"reason", error.what()}};
    }
    if (!gpus.empty()) try_mechanisms(gpus, report);
    report["hub"] = hub_finding();
    if (json_) {
      fmt::print("{}\n", json_text(report));
    } else {
      print_for_people(report);
    }
    return kSuccess;
  }

 private:
  void try_mechanisms(const std::vector<GpuInfo>& gpus, Json& report) const {
    if (index_ >= std::ssize(gpus)) {
      throw InputError("--gpu: there is no GPU {}; this process sees {}, counted from 0", index_,
                       gpus.size());
    }
    const GpuInfo& gpu = gpus[index_];
    std::vector<std::string> uuids;
    uuids.reserve(gpus.size());
    for (const GpuInfo& each : gpus) uuids.push_back(each.uuid);
    mps::Membership daemon = mps::join(
        mps::private_folder(socket_ ? std::filesystem::path(*socket_) : job::default_socket_path()),
        uuids);
    try {
      if (daemon) examine_gpu(gpu.uuid);
    } catch (const std::runtime_error& error) {
      mps::stop_if_unused();
      daemon = mps::stay_out(fmt::format("a client cannot start under MPS: {}", error.what()));
    }

    report["cuda"] = {{"available", true},
                      {"reason", ""},
                      {"driver", cuda_release(gpu.driver_version)},
                      {"tried", index_}};
    for (int i = 0; i < std::ssize(gpus); ++i)
      report["cuda"]["gpus"].push_back(gpu_json(gpus[i], i));
    report["slices"] = in_own_process([&] { return slices_finding(gpu.uuid); });
    const job::JobProbe probe =
        job::probe_job({program_folder() / "cotenant", "doctor", "--be-job"}, gpu.uuid);
    report["mps"] = mps_finding(daemon, probe, gpu);
    report["gate"] = gate_finding(probe);
    report["nvml"] = in_own_process([&] { return nvml_finding(gpu.uuid); });
    for (const EngineManifest& engine : engine_table()) {
      // Whether code can use a GPU is up to its own libraries.
      if (engine.runs_code || report.contains(engine.name)) continue;
      report[engine.name] = engine_finding(engine.name);
    }
    mps::stop_if_unused();
  }

  bool json_ = false;
  bool is_job_ = false;
  int index_ = 0;
  std::optional<std::string> socket_;
};

const Registration kDoctor("doctor",
                           "Try each GPU mechanism, and look for the Python that hub models need",
                           std::make_unique<Doctor>());

}  // namespace
}  // namespace cotenant::cli
