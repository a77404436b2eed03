#pragma once

#include <memory>
#include <vector>

#include "broker/messages/control_link.h"
#include "broker/messages/memory_budget.h"
#include "broker/messages/mesh.h"

namespace pssp::messages {

// The cores' doorbells, their pipes to the control thread and to each other, and the memory budget. It
// outlives the threads.
class CoreLinks {
 public:
  CoreLinks(size_t cores, io::Doorbell& control, uint64_t memory_budget_bytes);

  size_t size() const { return doorbells_.size(); }
  // One for each core. StorageLinks needs them too.
  const std::vector<io::Doorbell*>& doorbells() const { return doorbells_; }
  ControlLink& control(size_t core) { return *control_[core]; }
  Mesh& mesh() { return mesh_; }
  // A reload may change the budget's limit.
  MemoryBudget& budget() { return budget_; }

 private:
  MemoryBudget budget_;
  std::vector<io::Doorbell> owned_doorbells_;
  std::vector<io::Doorbell*> doorbells_;
  std::vector<std::unique_ptr<ControlLink>> control_;
  Mesh mesh_;
};

}  // namespace pssp::messages
