#pragma once

#include "model/snapshot/private_file.h"
#include "verify/verification.h"

namespace cotenant::cli {

// What `plan --verify` does before and after planning.
class PlanVerifier {
 public:
  // Resolves the devices, and gives a configuration without `profiles` measured ones, which last as
  // long as this object. Throws InputError if this machine cannot serve the configuration.
  explicit PlanVerifier(Config& config);

  // Serves the plan in this process and measures it. A stop signal ends the workers and then the
  // process. No other thread may be running.
  verify::Verification run(const PlanInput& input, const Plan& plan, Duration length) const;

 private:
  PrivateFile profiles_{""};
  Config config_;
};

}  // namespace cotenant::cli
