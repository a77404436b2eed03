#pragma once

#include <optional>
#include <vector>

#include "broker/persistence/recovery/findings.h"
#include "broker/persistence/recovery/source.h"
#include "broker/persistence/store/postings.h"

namespace pssp::recovery {

// What the small tables say about the log, as far as they are sound.
struct Catalog {
  struct Counter {
    uint64_t sequence = 0;
    store::SegmentId segment = 0;
  };

  Catalog(Source& source, Findings& findings);

  std::optional<store::Offset> tail_offset;
  store::SegmentId counters_from_segment = 0;  // 0 if the counters are not to be relied on.
  std::vector<store::Segment> segments;
  std::vector<std::string> topic_names;  // By ID; empty where one is lost.
  std::vector<Counter> counters;         // By topic; those of the newest may be absent.
};

}  // namespace pssp::recovery
