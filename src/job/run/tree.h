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
  bool has_children = false;
  Duration parent_cpu_at_start{0};  // The parent's processor time when this process was found.
};
using Descendants = std::vector<Descendant>;

// The id that the kernel last gave to any process or thread. This is cheap to read.
std::string newest_process_id();

// Follows the descendants of this process, which must be a subreaper so that orphans stay its own.
class Tree {
 public:
  // What newest_process_id() was at the last scan. While it still is, the tree has not grown.
  const std::string& newest_seen() const { return newest_id_; }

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
