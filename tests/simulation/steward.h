#pragma once

#include <functional>
#include <optional>

#include "simulation/broker.h"
#include "simulation/model.h"
#include "simulation/simulation.h"

namespace pssp::test {

// The operator of a simulated broker, who decides what is kept: it erases, deals with dead letters, and looks
// at the retained values. It tells the model what it did, and throws a BrokenPromise. A crash may cut any
// call short.
class Steward {
 public:
  // `next_turn` runs the broker, and hands its events out.
  Steward(SimulatedBroker& broker, Model& model, Coverage& coverage, std::function<void()> next_turn)
      : broker_(broker), model_(model), coverage_(coverage), next_turn_(std::move(next_turn)) {}

  void erase(const std::string& filter, std::optional<uint64_t> before_unix_ms = std::nullopt);
  // Retries or drops the group's oldest few.
  void deal_with_letters(const std::string& group, bool retries);
  void check_values();
  // Once no erasure is pending, no file may have what was erased.
  void check_files();
  // When nothing is left to be delivered or erased.
  void check_at_rest(bool has_met_full_disk);

  void on_event(const messages::EventBatch& batch, const messages::Event& event);
  void note_restart();
  uint64_t erasures_finished() const { return erasures_finished_; }

 private:
  // A subscription that asks for the retained values.
  struct Probe {
    messages::SessionId session = 0;
    bool is_over = false;
    bool was_refused = false;
    std::map<std::string, store::Offset> values;
  };

  bool succeeds(messages::StorageOperation operation);
  const delivery::KeptLetters::Letters& letters_of(const std::string& group);
  void check_letters(const std::string& group, bool has_met_full_disk);
  void check_value(store::Offset offset) const;

  SimulatedBroker& broker_;
  Model& model_;
  Coverage& coverage_;
  std::function<void()> next_turn_;
  bool is_erasing_ = false;
  std::vector<store::Offset> erased_;
  size_t searched_for_ = 0;  // How many of erased_ the files have been searched for.
  uint64_t erasures_finished_ = 0;
  Probe probe_;
};

}  // namespace pssp::test
