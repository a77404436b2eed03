#pragma once

#include <memory>
#include <vector>

#include "channel/storage_links.h"
#include "core/control_link.h"
#include "core/memory_budget.h"
#include "core/mesh.h"
#include "io/event_loop.h"

namespace pssp::core {

// The cores' doorbells, their pipes to the control thread and to each other, and the memory budget. It
// outlives the threads.
class CoreLinks {
 public:
  CoreLinks(size_t cores, channel::Doorbell& control, uint64_t memory_budget_bytes);

  size_t size() const { return doorbells_.size(); }
  // For channel::StorageLinks.
  const std::vector<channel::Doorbell*>& doorbells() const { return doorbells_; }
  ControlLink& control(size_t core) { return *control_[core]; }
  Mesh& mesh() { return mesh_; }
  // The only setting of the cores that a reload changes is this one's limit.
  MemoryBudget& budget() { return budget_; }

 private:
  MemoryBudget budget_;
  std::vector<channel::Doorbell> owned_doorbells_;
  std::vector<channel::Doorbell*> doorbells_;
  std::vector<std::unique_ptr<ControlLink>> control_;
  Mesh mesh_;
};

class Reactor;

// A network core (docs/cores.md). It is made, run and destroyed on its own thread, after that has been
// pinned.
class Core {
 public:
  // Throws a Failure if the event loop cannot be set up.
  Core(size_t index, const io::LoopOptions& options, CoreLinks& links, channel::CoreLink& storage);
  ~Core();

  // Returns once it has sent Stopped.
  void run();

 private:
  std::unique_ptr<Reactor> reactor_;
};

}  // namespace pssp::core
