#include "server/jobs/job_status.h"

#include <nlohmann/json.hpp>

namespace cotenant {

nlohmann::ordered_json job_json(const JobStatus& job) {
  return {{"name", job.name},
          {"state", job.state},
          {"reason", job.reason},
          {"command", job.command},
          {"pid", job.pid},
          {"user", job.user},
          {"device", job.device},
          {"share", job.share},
          {"sleep", job.sleep},
          {"cpu_s", job.cpu_s},
          {"memory_bytes", job.memory}};
}

}  // namespace cotenant
