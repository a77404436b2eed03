#include "broker/persistence/store/producer_marks.h"

#include <algorithm>

#include "broker/persistence/store/checksum.h"

// The blob of recent marks is `u8 n ‖ producerKey[n] ‖ mark ‖ varint usedUnixMilliseconds` for each.
namespace pssp::store {
namespace {

constexpr uint64_t kRecentMarksKey = 1;
constexpr uint64_t kSilentAfterMs = 60'000;
constexpr uint64_t kDayMs = uint64_t{24} * 3600 * 1000;

}  // namespace

ProducerMarks::ProducerMarks(Database& database, Committer& committer)
    : database_(database), committer_(committer) {
  Query query = database_.query("SELECT data FROM recent_marks");
  if (!query.next()) return;
  const std::optional<std::string_view> body = open_blob(query.bytes(0), kRecentMarksKey);
  if (!body) throw Damage("the producers' marks");
  for (ByteReader reader(*body); !reader.at_end();) {
    MarkNote saved{reader.take_sized<uint8_t>(), Mark::read(reader)};
    note(std::move(saved), reader.read_varint());
  }
}

ProducerMarks::Entry ProducerMarks::load(const ProducerKey& producer) {
  Query query = database_.query(
      "SELECT last_publish_id, mark, used_ms FROM producers WHERE principal = ? AND producer_id = ?",
      producer.principal(), producer.producer_id());
  if (!query.next()) return {producer};
  ByteReader packed(query.bytes(1));
  return {producer, packed.at_end() ? Mark(query.integer(0)) : Mark::read(packed), query.integer(2)};
}

const ProducerKey& ProducerMarks::connect(const ProducerKey& producer) {
  const auto found = recent_.find(producer.packed());
  Entry& entry = found != recent_.end() ? **found : add(load(producer));
  ++entry.connections;
  return entry.producer;
}

void ProducerMarks::disconnect(const ProducerKey& producer) {
  const auto found = recent_.find(producer.packed());
  Entry& entry = **found;
  if (--entry.connections > 0) return;
  if (!entry.is_filed) return queue(entry);
  if (!entry.is_queued) recent_.erase(found);
}

Mark ProducerMarks::find(const ProducerKey& producer) {
  const auto found = recent_.find(producer.packed());
  return found != recent_.end() ? (*found)->mark : load(producer).mark;
}

void ProducerMarks::note(MarkNote note, uint64_t stored_unix_ms) {
  const auto found = recent_.find(note.producer);
  Entry& entry = found != recent_.end() ? **found : add({ProducerKey(note.producer)});
  entry.mark = std::move(note.mark);
  entry.used_unix_ms = stored_unix_ms;
  entry.is_filed = false;
}

void ProducerMarks::write_recent() {
  ByteBuffer blob;
  begin_blob(blob);
  for (const std::unique_ptr<Entry>& entry : recent_) {
    if (entry->is_filed) continue;
    blob.append_sized<uint8_t>(key_of(*entry));
    entry->mark.write(blob);
    blob.append_varint(entry->used_unix_ms);
  }
  finish_blob(blob, kRecentMarksKey);
  database_.run("INSERT OR REPLACE INTO recent_marks VALUES (?, ?)", kRecentMarksKey, Blob{blob.view()});
}

void ProducerMarks::queue(Entry& entry) {
  if (!entry.is_queued) to_file_.emplace_back(key_of(entry));
  entry.is_queued = true;
}

void ProducerMarks::find_silent(uint64_t unix_ms) {
  const size_t queued_before = to_file_.size();
  for (const std::unique_ptr<Entry>& each : recent_) {
    Entry& entry = *each;
    // Being connected counts as use, or forget_idle() would take the row of a producer that only listens.
    if (entry.connections > 0 && entry.mark.publish_id() > 0 && entry.used_unix_ms + kDayMs < unix_ms) {
      entry.used_unix_ms = unix_ms - kSilentAfterMs;
      entry.is_filed = false;
    }
    if (!entry.is_filed && entry.used_unix_ms + kSilentAfterMs <= unix_ms) queue(entry);
  }
  // The map's order differs between runs, and the table is faster to write in its own.
  std::sort(to_file_.begin() + queued_before, to_file_.end());
}

// Counting a principal's marks takes as long as it has marks, so that waits until the queue is empty.
bool ProducerMarks::file_some(size_t max_per_principal, Budget& budget) {
  if (!to_file_.empty() && !write_queued(budget)) return false;
  while (to_file_.empty() && !to_trim_.empty()) {
    trim(to_trim_.extract(to_trim_.begin()).value(), max_per_principal, budget);
    if (budget.is_spent()) break;
  }
  return true;
}

bool ProducerMarks::write_queued(Budget& budget) {
  size_t count = 0;
  const bool is_written = committer_.commit([&](Transaction& /*transaction*/) {
    ByteBuffer packed;
    do {
      const Entry& entry = at(to_file_[count]);
      const ProducerKey& producer = entry.producer;
      packed.clear();
      entry.mark.write(packed);
      // The principal may have been deleted since.
      database_.run("INSERT OR REPLACE INTO producers SELECT id, ?, ?, ?, ? FROM principals WHERE id = ?",
                    producer.producer_id(), entry.mark.publish_id(), entry.used_unix_ms, Blob{packed.view()},
                    producer.principal());
      to_trim_.insert(producer.principal());
      budget.spend(cost::kSqlWrite);
    } while (++count < to_file_.size() && !budget.is_spent());
  });
  budget.spend(cost::kTransaction);
  if (!is_written) return false;

  for (; count > 0; --count, to_file_.pop_front()) {
    const auto filed = recent_.find(std::string_view(to_file_.front()));
    Entry& entry = **filed;
    entry.is_filed = true;
    entry.is_queued = false;
    if (entry.connections == 0) recent_.erase(filed);
  }
  return true;
}

void ProducerMarks::trim(int64_t principal, size_t max_marks, Budget& budget) {
  const uint64_t marks = database_.integer("SELECT count(*) FROM producers WHERE principal = ?", principal);
  budget.spend(cost::kSearch + marks / cost::kPostingsPerOperation);
  if (marks <= max_marks) return;
  std::vector<std::string> oldest;
  size_t kept = 0;
  for (Query query = database_.query(
           "SELECT producer_id FROM producers WHERE principal = ? ORDER BY used_ms DESC", principal);
       query.next();) {
    const bool is_recent = recent_.contains(ProducerKey(principal, query.bytes(0)).packed());
    if (!is_recent && ++kept > max_marks) oldest.push_back(query.text(0));
  }
  budget.spend(marks + oldest.size() * cost::kSqlWrite);
  if (oldest.empty()) return;
  // On a full disk they stay until the principal's next mark is filed.
  std::ignore = committer_.commit([&](Transaction& /*transaction*/) {
    for (const std::string& producer_id : oldest)
      database_.run("DELETE FROM producers WHERE principal = ? AND producer_id = ?", principal, producer_id);
  });
}

void ProducerMarks::forget_idle(uint64_t unix_ms) {
  const uint64_t used_before = unix_ms - std::min(unix_ms, kMaxIdleMs);
  if (database_.integer("SELECT EXISTS (SELECT 1 FROM producers WHERE used_ms < ?)", used_before) == 0)
    return;
  std::ignore = committer_.commit([&](Transaction& /*transaction*/) {
    database_.run("DELETE FROM producers WHERE used_ms < ?", used_before);
  });
}

}  // namespace pssp::store
