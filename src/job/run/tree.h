#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "job/run/process.h"

namespace cotenant::job {

// Parents come before their children.
struct Descendant {
  std::shared_ptr<const Process> process;
  pid_t parent;
};
using Descendants = std::vector<Descendant>;

// Follows the descendants of this process, which must be a subreaper so that orphans stay its own.
class Tree {
 public:
  // Whether any process or thread has been made on the machine since the last scan. This is cheap.
  bool may_have_grown() const;

  // Looks closely only at processes that it has not seen before.
  const Descendants& scan();

  const Descendants& descendants() const { return descendants_; }

 private:
  Descendants descendants_;
  // A process that takes over an id has another inode.
  std::unordered_map<pid_t, ino_t> strangers_;
  std::string newest_id_;
};

}  // namespace cotenant::job
