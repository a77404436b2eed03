#include "broker/messages/core_links.h"

namespace pssp::messages {
namespace {

std::vector<io::Doorbell*> addresses_of(std::vector<io::Doorbell>& doorbells) {
  std::vector<io::Doorbell*> addresses;
  addresses.reserve(doorbells.size());
  for (io::Doorbell& doorbell : doorbells) addresses.push_back(&doorbell);
  return addresses;
}

}  // namespace

CoreLinks::CoreLinks(size_t cores, io::Doorbell& control, uint64_t memory_budget_bytes)
    : budget_(memory_budget_bytes, cores),
      owned_doorbells_(cores),
      doorbells_(addresses_of(owned_doorbells_)),
      mesh_(doorbells_) {
  for (io::Doorbell* core : doorbells_) control_.push_back(std::make_unique<ControlLink>(control, *core));
}

}  // namespace pssp::messages
