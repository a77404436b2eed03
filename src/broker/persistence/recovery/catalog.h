#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/log_files.h"
#include "broker/persistence/store/notes.h"

namespace pssp::recovery {

// What the small tables say about the log, as far as they are sound.
struct Catalog {
  struct Counter {
    uint64_t sequence = 0;
    store::SegmentId segment = 0;
  };

  Catalog() = default;
  Catalog(Source& source, Findings& findings);

  void add_topic(store::TopicNote topic);
  // Takes the topic's name from a sound record, if it is missing. False if the two disagree or it was.
  bool confirm_topic(const store::Record& record);

  // Whether nothing is wrong with the segments, the tails and the log's state, taken by themselves.
  bool is_outline_sound = false;
  std::optional<store::Offset> tail_offset;
  store::SegmentId counters_from_segment = 0;  // 0 if the counters are not to be relied on.
  std::vector<store::Segment> segments;
  std::vector<std::string> topic_names;  // By ID; empty where one is lost or vacant.
  std::vector<Counter> counters;         // By topic; those of the newest may be absent.
  std::vector<int64_t> topic_creators;   // By topic.

  // ---- Schema 2 has none of these.

  store::LogKey key{};
  bool has_folder = true;
  uint64_t commits = UINT64_MAX;
  store::Offset durable_end = 0;  // The log reaches at least here.
  std::vector<store::TailFile> tails;
};

}  // namespace pssp::recovery
