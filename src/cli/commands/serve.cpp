#include <algorithm>
#include <csignal>

#include "cli/model_arguments.h"
#include "cli/serving.h"
#include "cli/triton_flags.h"
#include "device/instance_groups.h"
#include "device/resolve.h"
#include "executor/process/worker_process.h"
#include "job/protocol/channel.h"
#include "util/log.h"

namespace cotenant::cli {
namespace {

// They decide whether the machine's GPUs can be used. Loading reports those that cannot be read.
std::vector<std::filesystem::path> model_files(
    const std::vector<std::shared_ptr<ModelSource>>& sources) {
  std::vector<std::filesystem::path> files;
  for (const auto& source : sources) {
    for (const std::string& name : source->names()) {
      try {
        for (const ModelConfig& model : source->define(name, "").versions) {
          if (!model.path.empty() && !asks_only_for_cores(model)) files.push_back(model.path);
        }
      } catch (const InputError&) {
        continue;
      }
    }
  }
  return files;
}

class Serve : public Command {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("config", words_, "The configuration file, or else models")
        .shown_as("CONFIG | MODEL");
    named_.declare(arguments);
    models_.declare(arguments);
    listen_.declare(arguments);
    arguments.add("--socket", socket_, "Where jobs register (default: this user's own)")
        .shown_as("PATH");
    arguments.add("--plan", plan_, "Keep to a plan saved by `plan --json`").shown_as("FILE");
    arguments.add("--log-format", log_format_, "json writes one object a line")
        .one_of({"text", "json", "default", "ISO8601"});
    arguments
        .add("--exit-timeout-secs", drain_s_, "Stands in for server.drain_timeout_s (default: 30)")
        .range(0, 1e6);
    arguments.add("--log-file", log_file_, "Append the log to this file as well").shown_as("FILE");
    ports_.declare(arguments);
    node_.declare(arguments);
    unsupported_.declare(arguments);
    arguments.footer(kAboutModelArguments);
  }

  int run() override {
    // A log or a cache that meets the limit on a file's size must not end the server.
    std::signal(SIGXFSZ, SIG_IGN);
    leave_standard_output_to_workers();
    if (log_file_) log::copy_to_file(*log_file_);
    if (log_format_ != "json") return serve();
    log::use_json();
    try {
      return serve();
    } catch (const std::exception& error) {
      log::error("{}", error.what());
      return dynamic_cast<const InputError*>(&error) != nullptr ? kBadInput : kFailure;
    }
  }

 private:
  Config read_configuration() const {
    const bool has_models_elsewhere = models_.names_repository() || node_.enabled();
    if (words_.empty() && !has_models_elsewhere) {
      throw InputError(
          "name models, a configuration or a repository: cotenant serve MODEL, cotenant serve "
          "CONFIG, or --model-repository DIR");
    }
    Config config =
        named_.read(words_, has_models_elsewhere ? ListsModels::kMay : ListsModels::kMust);
    if (plan_) config.planning.plan = *plan_;
    if (drain_s_) config.server.drain_timeout = from_seconds(*drain_s_);
    return config;
  }

  InferenceServer::Options service_options(const Config& config) const {
    InferenceServer::Options options{
        .socket = socket_ ? std::filesystem::path(*socket_) : job::default_socket_path(),
        .socket_required = socket_.has_value()};
    if (!words_.empty()) options.sources.push_back(models_of_file(config));
    models_.apply(options);
    if (node_.enabled() && !options.first_models) options.first_models.emplace();
    return options;
  }

  api::ListenFlags listen_flags() const {
    api::ListenFlags flags = listen_;
    ports_.apply(flags);
    flags.why_no_changes = models_.why_no_changes();
    return flags;
  }

  int serve() const {
    unsupported_.check();
    Config config = read_configuration();
    const ServingChoices choices{service_options(config), listen_flags(), models_, node_,
                                 std::ranges::any_of(words_, names_model)};
    resolve_real_devices(config, [&] { return model_files(choices.service.sources); });
    if (models_.names_repository() && !node_.enabled()) add_cores_on_request(config);
    serve_until_signalled(std::move(config), choices);
    return kSuccess;
  }

  std::vector<std::string> words_;
  ModelArguments named_;
  ModelFlags models_;
  api::ListenFlags listen_;
  std::optional<std::string> socket_;
  std::optional<std::string> plan_;
  std::string log_format_ = "text";
  std::optional<double> drain_s_;
  std::optional<std::string> log_file_;
  PortFlags ports_;
  cluster::NodeFlags node_;
  UnsupportedFlags unsupported_;
};

const Registration kServe("serve", "Serve models within their SLOs, and govern training jobs",
                          std::make_unique<Serve>());

}  // namespace
}  // namespace cotenant::cli
