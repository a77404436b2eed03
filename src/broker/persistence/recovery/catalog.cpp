#include "broker/persistence/recovery/catalog.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "broker/persistence/store/topic_table.h"
#include "common/base/json.h"

namespace pssp::recovery {
namespace {

// Far more than a segment ever has, and few enough to hold its index in memory.
constexpr uint64_t kMaxSegmentMessages = 1 << 22;

void read_segments(Source& source, Catalog& catalog, Findings& findings) {
  store::Segment previous{.end_offset = 1};
  const auto visit = [&](const Statement& row) {
    const store::Segment segment{static_cast<store::SegmentId>(row.integer(0)), row.integer(1),
                                 row.integer(2)};
    if (segment.id <= previous.id || segment.first_offset < previous.end_offset ||
        segment.end_offset <= segment.first_offset || segment.end_offset > json::kMaxInteger ||
        segment.end_offset - segment.first_offset > kMaxSegmentMessages) {
      return findings.add("segment ", row.integer(0), ": its bounds are damaged");
    }
    catalog.segments.push_back(previous = segment);
  };
  source.scan("segments", "first_offset, end_offset", visit,
              [&] { findings.add("segments: those after ", previous.id, " cannot all be read"); });
}

void read_state(Source& source, Catalog& catalog, Findings& findings) {
  const store::Segment last =
      catalog.segments.empty() ? store::Segment{.end_offset = 1} : catalog.segments.back();
  const auto visit = [&](const Statement& row) {
    const store::Offset tail = row.integer(0);
    const uint64_t next_segment = row.integer(1);
    if (tail < last.end_offset || tail > json::kMaxInteger || next_segment <= last.id ||
        row.integer(2) > next_segment || row.integer(3) >= tail) {
      return;
    }
    catalog.tail_offset = tail;
    catalog.counters_from_segment = row.integer(2);
  };
  source.read("SELECT tail_offset, next_segment, counters_from_segment, sequence_floor FROM log_state",
              visit);
  if (!catalog.tail_offset) findings.add("the log's state is missing, or disagrees with its segments");
}

void read_topics(Source& source, Catalog& catalog, Findings& findings) {
  std::vector<std::string>& names = catalog.topic_names;
  const auto visit = [&](const Statement& row) {
    const uint64_t id = row.integer(0);
    if (store::checksum(row.bytes(1), id) != row.integer(2)) {
      return findings.add("topic ", id, ": its name fails its checksum");
    }
    if (id > names.size()) findings.add("topics ", names.size(), " to ", id - 1, " have no name");
    names.resize(std::max<size_t>(names.size(), id + 1));
    names[id] = row.bytes(1);
  };
  source.scan("topics", "name, checksum", visit,
              [&] { findings.add("topics: those from ", names.size(), " on cannot all be read"); });
}

void read_counters(Source& source, Catalog& catalog, Findings& findings) {
  const size_t findings_before = findings.count();
  const auto visit = [&](const Statement& row) {
    const uint64_t page = row.integer(0);
    const std::optional<std::string_view> body = store::open_blob(row.bytes(1), page);
    if (!body) return findings.add("sequence counters: page ", page, " fails its checksum");
    catalog.counters.resize(page * store::TopicTable::kTopicsPerPage);
    for (ByteReader reader(*body); !reader.at_end();) {
      catalog.counters.push_back({reader.read<uint64_t>(), reader.read<uint32_t>()});
    }
  };
  source.scan("topic_counters", "data", visit,
              [&] { findings.add("sequence counters: some cannot be read"); });
  if (catalog.counters.size() > catalog.topic_names.size()) {
    findings.add("sequence counters: topic ", catalog.counters.size() - 1, " has one, but no name");
  }
  if (findings.count() > findings_before) catalog.counters_from_segment = 0;
}

}  // namespace

Catalog::Catalog(Source& source, Findings& findings) {
  read_segments(source, *this, findings);
  read_state(source, *this, findings);
  read_topics(source, *this, findings);
  read_counters(source, *this, findings);
}

}  // namespace pssp::recovery
