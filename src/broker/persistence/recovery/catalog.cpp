#include "broker/persistence/recovery/catalog.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"
#include "broker/persistence/store/topic_table.h"
#include "common/base/json.h"
#include "common/wire/frame.h"

namespace pssp::recovery {
namespace {

// Far more than a segment ever has, and few enough to hold its index in memory.
constexpr uint64_t kMaxSegmentMessages = 1 << 22;

void read_segments(Source& source, Catalog& catalog, Findings& findings) {
  store::Segment previous{.end_offset = 1, .is_carried = true};
  const auto visit = [&](const Statement& row) {
    const store::Segment segment{.id = static_cast<store::SegmentId>(row.integer(0)),
                                 .first_offset = row.integer(1),
                                 .end_offset = row.integer(2),
                                 .file = row.integer(3),
                                 .file_bytes = row.integer(4),
                                 .is_carried = row.integer(5) != 0,
                                 .is_thinned = row.integer(6) != 0};
    if (segment.id <= previous.id || segment.first_offset < previous.end_offset ||
        segment.end_offset <= segment.first_offset || segment.end_offset > json::kMaxInteger ||
        (segment.is_carried ? !previous.is_carried
                            : segment.end_offset - segment.first_offset > kMaxSegmentMessages)) {
      return findings.add("segment ", row.integer(0), ": its bounds are damaged");
    }
    catalog.segments.push_back(previous = segment);
  };
  const char* columns = source.is_schema_two()
                            ? "first_offset, end_offset, 0, 0, 0, 0"
                            : "first_offset, end_offset, file, file_bytes, is_carried, is_thinned";
  source.scan("segments", columns, visit,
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

// A damaged copy of the key would make every row look damaged, so the copy that checks itself comes first.
void read_key(Source& source, Catalog& catalog, Findings& findings) {
  std::optional<uint64_t> copy;
  std::optional<uint64_t> original;
  source.read("SELECT log_key FROM log_key_copy WHERE complement = ~log_key",
              [&](const Statement& row) { copy = row.integer(0); });
  source.read("SELECT log_key FROM log_state", [&](const Statement& row) { original = row.integer(0); });
  if (!copy || copy != original) findings.add("the log's key or its copy is damaged");
  catalog.key = store::LogKey{copy.value_or(original.value_or(0))};
}

void read_folder_state(Source& source, Catalog& catalog, Findings& findings) {
  source.read("SELECT has_folder, commits, durable_end FROM log_state", [&](const Statement& row) {
    catalog.has_folder = row.integer(0) != 0;
    catalog.commits = row.integer(1);
    if (!catalog.tail_offset) return;
    if (row.integer(2) > *catalog.tail_offset + kMaxSegmentMessages)
      return findings.add("the log's state has a damaged end");
    catalog.durable_end = row.integer(2);
  });
  const auto visit = [&](const Statement& row) {
    catalog.tails.push_back({static_cast<store::SegmentId>(row.integer(0)), row.integer(1)});
  };
  source.scan("tails", "file", visit, [&] { findings.add("tails: some cannot be read"); });
}

void read_topics(Source& source, Catalog& catalog, Findings& findings) {
  const std::vector<std::string>& names = catalog.topic_names;
  const auto visit = [&](const Statement& row) {
    const uint64_t id = row.integer(0);
    if (store::checksum(row.bytes(1), id) != row.integer(2)) {
      return findings.add("topic ", id, ": its name fails its checksum");
    }
    if (id > names.size()) findings.add("topics ", names.size(), " to ", id - 1, " have no name");
    catalog.add_topic(
        {static_cast<store::TopicId>(id), static_cast<int64_t>(row.integer(3)), std::string(row.bytes(1))});
  };
  source.scan("topics", source.is_schema_two() ? "name, checksum, 0" : "name, checksum, creator", visit,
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
  const size_t findings_before = findings.count();
  read_segments(source, *this, findings);
  read_state(source, *this, findings);
  if (!source.is_schema_two()) {
    read_key(source, *this, findings);
    read_folder_state(source, *this, findings);
  }
  is_outline_sound = findings.count() == findings_before;
  read_topics(source, *this, findings);
  read_counters(source, *this, findings);
}

void Catalog::add_topic(store::TopicNote topic) {
  topic_names.resize(std::max<size_t>(topic_names.size(), size_t{topic.topic} + 1));
  topic_creators.resize(topic_names.size());
  topic_names[topic.topic] = std::move(topic.name);
  topic_creators[topic.topic] = topic.creator;
}

bool Catalog::confirm_topic(const store::Record& record) {
  const std::optional<wire::Content> content = wire::parse_content(record.content, record.has_headers);
  const std::string_view name = content ? content->topic : "";
  if (record.topic < topic_names.size() && (!content || topic_names[record.topic] == name))
    return content.has_value();
  add_topic({record.topic, 0, std::string(name)});
  return false;
}

}  // namespace pssp::recovery
