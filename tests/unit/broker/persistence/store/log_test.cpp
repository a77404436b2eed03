#include <doctest/doctest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "broker/persistence/store/store.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/wire/frame.h"
#include "common/wire/topic.h"
#include "unit/broker/persistence/store/waiting.h"
#include "unit/support/files.h"

namespace pssp::store {
namespace {

struct LogFixture {
  LogFixture() {
    write_private_file(path, "");
    Store::initialize(path, options);
    reopen();
  }

  void reopen() {
    store.reset();
    store = std::make_unique<Store>(path, options);
  }

  // Returns the last sequence.
  uint64_t commit(const std::vector<std::string>& topics) {
    uint64_t sequence = 0;
    REQUIRE(test::commit_and_wait(*store, ++unix_us, 0, [&](Append& append) {
      for (const std::string& topic : topics) {
        ByteBuffer content;
        wire::append_content(content, topic, {}, "payload");
        sequence = append.add(append.own_topic(topic), content.view(), false, 0);
      }
    }));
    written.insert(written.end(), topics.begin(), topics.end());
    return sequence;
  }

  void drop_oldest_segment() const { test::remove_oldest_segment(*store); }

  void thin(Segment segment, const std::set<Offset>& gone) const {
    const std::span<const Posting> all = store->log.postings_of(segment);
    std::vector<Posting> survivors(all.begin(), all.end());
    std::erase_if(survivors, [&](const Posting& posting) { return gone.contains(posting.offset); });
    std::vector<TopicId> links = store->log.topics_of(segment);
    std::erase_if(links, [&](TopicId topic) { return !store->log.is_link(segment, topic); });
    bool is_copied = false;
    store->compactor.thin(segment.id, survivors, false, [&](bool has_room) {
      REQUIRE(has_room);
      is_copied = true;
    });
    Budget budget = Budget::unlimited();
    while (!is_copied) {
      store->rows.trim();
      store->rows.start_reads();
      store->wait_until_idle();
      store->compactor.step(budget);
    }
    REQUIRE(store->compactor.switch_to_thinned(links));
  }

  // Returns what overwrites a byte in the message's row.
  std::function<void()> damage_to(Offset offset) const {
    const Log::Place place = store->log.place_of(offset).value();
    return [path = concat(log_folder_of(path), '/', log_file_name(place.file)),
            at = place.chunk.position + RowHeader::kBytes + 8] {
      REQUIRE(std::fstream(path).seekp(static_cast<std::streamoff>(at)).put('!').good());
    };
  }

  std::vector<Offset> scan_all(std::string_view filter, Offset from, size_t limit) const {
    std::vector<Offset> offsets;
    while (from < store->log.end()) {
      std::vector<Posting> postings;
      from = store->log.scan(filter, from, limit, postings);
      REQUIRE(postings.size() <= limit);
      for (const Posting& posting : postings) offsets.push_back(posting.offset);
    }
    return offsets;
  }

  test::TemporaryDirectory directory;
  std::string path = directory.file("pssp.db");
  Options options{
      .row_bytes = 1024, .row_cache_bytes = 4096, .min_file_bytes = 256 * kKiB, .counter_pages_per_close = 1};
  std::unique_ptr<Store> store;
  std::vector<std::string> written;  // The topic of each offset, from 1.
  uint64_t unix_us = 1000;
};

}  // namespace

TEST_CASE_FIXTURE(LogFixture, "every way of searching finds what a plain pass finds") {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    std::vector<std::string> topics;
    topics.reserve(400);
    for (int i = 0; i < 400; ++i) {
      const uint64_t pick = random() % 1000;
      topics.push_back(pick < 400   ? "hot"
                       : pick < 998 ? concat("wide/", random() % 1500)
                                    : concat("rare", std::string(random() % 3, '/')));
    }
    commit(topics);
    if (round < 29) store->writer.close_soon();
    if (round % 10 == 5) drop_oldest_segment();
    if (round % 7 == 0) reopen();
  }
  for (const char* filter : {"hot", "rare", "rare/#", "rare/+", "wide/7", "wide/+", "#", "+", "absent/#"}) {
    for (const Offset from : {1, 1201, 5000, 11'500, 11'990}) {
      std::vector<Offset> expected;
      for (Offset offset = std::max(from, store->log.begin()); offset < store->log.end(); ++offset) {
        if (wire::matches(filter, written[offset - 1])) expected.push_back(offset);
      }
      INFO(std::string(filter), " from ", from);
      CHECK(scan_all(filter, from, 3 + random() % 200) == expected);
    }
  }

  uint64_t sequence = 0;
  const TopicId rare = store->log.topics().find("rare/").value();
  for (Offset offset = 1; offset < store->log.end(); ++offset) {
    if (written[offset - 1] != "rare/") continue;
    const Offset found = store->log.find_sequence(rare, ++sequence).value_or(Posting()).offset;
    CHECK(found == (offset < store->log.begin() ? 0 : offset));
  }
  CHECK_FALSE(store->log.find_sequence(rare, sequence + 1));
  CHECK(store->log.find_time(0) == store->log.begin());
  CHECK(store->log.find_time(1011) == 4001);
  CHECK(store->log.find_time(1031) == store->log.end());
}

TEST_CASE_FIXTURE(LogFixture, "sequences outlive their messages, even where the counters lag") {
  std::vector<std::string> topics;
  topics.reserve(1000);
  for (int i = 0; i < 1000; ++i) topics.push_back(concat("t/", i));
  for (uint64_t round = 1; round <= 3; ++round) {
    CHECK(commit(topics) == round);
    store->writer.close_soon();
    if (round > 1) drop_oldest_segment();
    reopen();
  }
  drop_oldest_segment();
  reopen();
  CHECK(store->log.bytes() == 0);
  for (const char* topic : {"t/0", "t/500", "t/999"}) CHECK(commit({topic}) == 4);
}

TEST_CASE_FIXTURE(LogFixture, "skipping ahead passes every number that could have been given") {
  commit({"a"});
  store->writer.close_soon();
  REQUIRE(store->committer.commit([&](Transaction& transaction) { store->log.skip_to(transaction, 1000); }));
  reopen();
  CHECK(commit({"a"}) == 1000);
  CHECK(commit({"new"}) == 1000);
  CHECK(scan_all("#", 1, 10) == std::vector<Offset>{1, 1000, 1001});
}

TEST_CASE_FIXTURE(LogFixture, "a damaged row is never returned") {
  commit({"a"});
  commit({"a"});
  store->writer.close_soon();
  commit({"a"});
  damage_to(1)();
  reopen();
  CHECK(store->rows.read_now(1) == nullptr);
  CHECK(store->rows.read_now(2)->record(2).sequence == 2);
}

TEST_CASE_FIXTURE(LogFixture,
                  "a bad commit in the tail is its end only if nothing says that it was durable") {
  commit({"a"});
  commit({"a"});
  const std::function<void()> damage = damage_to(2);
  SUBCASE("a crash may have cut it short") {
    damage();
    reopen();
    CHECK(commit({"a"}) == 2);
    return;
  }
  SUBCASE("a later commit says so") {
    commit({"a"});
  }
  SUBCASE("the database says so") {
    store->committer.sync_soon();
  }
  damage();
  CHECK_THROWS_AS(reopen(), Damage);
}

TEST_CASE_FIXTURE(LogFixture, "packing frees a file for the tail, and its old rows never pass for new ones") {
  for (int i = 0; i < 20; ++i) commit({"a"});
  store->writer.close_soon();
  const Segment padded = store->log.segments().back();
  store->compactor.pack_next({});
  for (Budget unlimited = Budget::unlimited(); !store->compactor.is_idle(); store->wait_until_idle())
    store->compactor.step(unlimited);
  CHECK(store->log.segments().back().file_bytes == padded.row_bytes);

  CHECK(commit({"a"}) == 21);
  CHECK(store->log.tail().file == padded.file);
  reopen();
  CHECK(store->log.end() == 22);
  for (Offset offset = 1; offset <= 21; ++offset)
    CHECK(store->rows.read_now(offset)->record(offset).sequence == offset);
}

TEST_CASE_FIXTURE(LogFixture, "the workspace outlives a restart, unless something was written to it") {
  const auto workspace = [this] {
    store->files.keep_up({}, 0, store->log.begin());
    store->wait_until_idle();
    return store->files.take_workspace().value();
  };
  const FileId first = workspace();
  store->files.create(kBlockBytes, [](std::optional<FileId> smaller) { REQUIRE(smaller); });
  store->wait_until_idle();
  reopen();
  CHECK(workspace() == first);

  const std::string file = concat(log_folder_of(path), '/', log_file_name(first));
  REQUIRE(std::fstream(file).write("message", 7).flush().good());
  reopen();
  CHECK(workspace() != first);
  CHECK(!std::filesystem::exists(file));
}

TEST_CASE_FIXTURE(LogFixture, "a file that is still to be shrunk is not used for a tail") {
  commit({std::string(200, 'a')});
  store->writer.close_soon();
  store->wait_until_idle();
  const Segment segment = store->log.segments().back();
  store->files.shrink(segment.file, store->files.size_of(segment.file) - kBlockBytes);
  REQUIRE(store->committer.commit([&](Transaction& transaction) {
    store->files.recycle(transaction, segment);
    store->log.remove(transaction, segment.id);
  }));
  for (const TailFile& tail : store->files.listed_tails()) CHECK(tail.file != segment.file);
  CHECK(store->files.leftovers(store->log.segments()) == std::vector{segment.file});
}

TEST_CASE_FIXTURE(LogFixture, "a database is refused without its own folder, or if it is older than that") {
  commit({"a"});
  store->wait_until_idle();
  REQUIRE(store->database.finish());
  store.reset();
  const std::string folder = log_folder_of(path);
  const char* reason = "is missing, and it holds the messages";
  SUBCASE("no folder") {
    std::filesystem::remove_all(folder);
  }
  SUBCASE("another database's folder") {
    LogFixture other;
    other.commit({"a"});
    std::filesystem::remove_all(folder);
    std::filesystem::rename(log_folder_of(other.path), folder);
    reason = "does not belong to";
  }
  SUBCASE("commits that were in the WAL are gone") {
    reopen();
    store.reset();
    std::filesystem::remove(path + "-wal");
    reason = "has lost";
  }
  CHECK_THROWS_WITH_AS(reopen(), doctest::Contains(reason), StorageError);
}

TEST_CASE("one changed bit fails a row, wherever it is") {
  constexpr LogKey kKey{7};
  Row row(7, 1000, 0);
  row.add(Record{.topic = 3, .sequence = 9, .expiry_seconds = 60, .content = "content"});
  row.finish(1, kKey);
  const RowPtr parsed = Row::parse(row.bytes(), kKey);
  REQUIRE(parsed != nullptr);
  CHECK(parsed->record(7).posting().expires_unix_ms == 60'001);
  CHECK(Row::parse(row.bytes(), LogKey{8}) == nullptr);
  for (size_t i = 0; i < row.bytes().size(); ++i) {
    std::string bytes(row.bytes());
    bytes[i] ^= 1;
    CHECK(Row::parse(bytes, kKey) == nullptr);
  }
}

TEST_CASE("a mark never says that a refused publish is stored") {
  std::mt19937 random(1);
  Mark mark;
  std::set<uint64_t> refused;
  for (uint64_t id = 1; id <= 600; ++id) {
    const bool is_refused = random() % 3 == 0;
    is_refused ? mark.note_refused(id) : mark.note_stored(id);
    if (is_refused) refused.insert(id);
  }
  for (uint64_t id = 1; id <= 600; id += 7) {
    if (refused.erase(id) > 0) mark.note_stored(id);
  }
  ByteBuffer packed;
  mark.write(packed);
  ByteReader reader(packed.view());
  mark = Mark::read(reader);
  for (uint64_t id = 1; id <= 600; ++id) CHECK(mark.has_stored(id) != refused.contains(id));

  // Past its limit it forgets some that are stored, and none that are not.
  for (uint64_t id = 601; id < 3000; id += 2) {
    mark.note_refused(id);
    refused.insert(id);
    mark.note_stored(id + 1);
  }
  CHECK(std::none_of(refused.begin(), refused.end(), [&](uint64_t id) { return mark.has_stored(id); }));
  CHECK(mark.has_stored(3000 - Mark::kMaxRefusedRuns));
}

TEST_CASE_FIXTURE(LogFixture,
                  "a principal keeps its most recently used producer marks, and all that are connected") {
  constexpr size_t kKept = ProducerMarks::kMinPerPrincipal;
  const int64_t principal = store->principals.write({{"client", "user"}}).id;
  const auto mark = [&](size_t first, size_t end) {
    REQUIRE(test::commit_and_wait(*store, unix_us += 1000, 0, [&](Append& append) {
      append.add(append.own_topic("t"), "content", false, 0);
      for (size_t i = first; i < end; ++i) append.notes().add({principal, concat(i)}, Mark(42));
    }));
  };
  const auto find = [&](std::string_view producer_id) {
    return store->marks.find({principal, producer_id}).publish_id();
  };
  mark(0, 2);
  reopen();
  CHECK(find("0") == 42);
  store->marks.connect({principal, "1"});
  mark(2, kKept + 2);
  store->marks.find_silent(3'600'000);
  Budget unlimited = Budget::unlimited();
  REQUIRE(store->marks.file_some(kKept, unlimited));
  store->marks.disconnect({principal, "1"});
  CHECK(find("0") == 0);
  CHECK(find("1") == 42);
  store->marks.forget_idle(ProducerMarks::kMaxIdleMs);
  CHECK(find("2") == 42);
  store->marks.forget_idle(ProducerMarks::kMaxIdleMs + 1000);
  CHECK(find("2") == 0);
}

TEST_CASE_FIXTURE(LogFixture, "thinning leaves every search, sequence and row of the survivors as it was") {
  std::mt19937 random(2);
  for (int round = 0; round < 12; ++round) {
    std::vector<std::string> topics;
    topics.reserve(40);
    for (int i = 0; i < 40; ++i)
      topics.push_back(concat("t/", random() % 2 == 0 ? random() % 2 : random() % 60));
    commit(topics);
    store->writer.close_soon();
  }
  std::set<Offset> gone;
  for (int round = 0; round < 30; ++round) {
    const Segment segment = store->log.segments()[random() % store->log.segments().size()];
    for (Offset offset = segment.first_offset; offset < segment.end_offset; ++offset) {
      if (random() % 3 == 0) gone.insert(offset);
    }
    thin(segment, gone);
    if (round % 10 == 9) reopen();
  }

  size_t emptied = 0;
  for (TopicId topic = 0; topic < store->log.topics().size(); ++topic) {
    const std::string name(store->log.topics()[topic].name);
    std::vector<Offset> left;
    uint64_t sequence = 0;
    for (Offset offset = 1; offset < store->log.end(); ++offset) {
      if (written[offset - 1] != name) continue;
      ++sequence;
      CHECK(store->log.find_sequence(topic, sequence).value_or(Posting()).offset ==
            (gone.contains(offset) ? 0 : offset));
      if (gone.contains(offset)) continue;
      left.push_back(offset);
      CHECK(store->rows.read_now(offset)->record(offset).sequence == sequence);
    }
    CHECK(scan_all(name, 1, 7) == left);
    CHECK(store->log.has_message(topic) == !left.empty());
    CHECK(store->log.topics()[topic].last_sequence == sequence);
    emptied += static_cast<size_t>(left.empty());
  }
  CHECK(emptied > 0);
  CHECK(scan_all("#", 1, 50).size() == written.size() - gone.size());
}

TEST_CASE_FIXTURE(LogFixture, "a retired topic gives its ID to the next, and goes on with its own sequence") {
  commit({"old", "old", "old"});
  store->writer.close_soon();
  drop_oldest_segment();
  const std::vector<TopicId> retired{0};
  REQUIRE(store->committer.commit(
      [&](Transaction& transaction) { store->log.topics().retire(transaction, retired); }));
  reopen();
  CHECK(store->log.topics().count() == 0);
  CHECK(store->log.topics().last_sequence_of("old") == 3);

  CHECK(commit({"new"}) == 1);
  CHECK(commit({"old"}) == 4);
  reopen();
  CHECK(store->log.topics().find("new") == 0);
  CHECK(store->log.topics().size() == 2);
  CHECK(commit({"new", "old"}) == 5);
}

// Rows that grow and shrink make SQLite move their neighbours between pages, which leaves copies behind.
TEST_CASE_FIXTURE(LogFixture, "scrubbing leaves no copy of a deleted row in the database or its WAL") {
  std::mt19937 random(3);
  const auto marker_of = [](uint64_t topic) { return topic % 2 == 0 ? "<deleted>" : "<living.>"; };
  const auto change = [&](auto statements) {
    REQUIRE(store->committer.commit([&](Transaction& /*transaction*/) { statements(); }));
  };
  for (int round = 0; round < 20; ++round) {
    change([&] {
      for (int i = 0; i < 200; ++i) {
        const uint64_t topic = random() % 500;
        std::string value;
        for (uint64_t count = 1 + random() % (i % 50 == 0 ? 2000 : 40); count > 0; --count)
          value += marker_of(topic);
        store->database.run(
            "INSERT INTO retained VALUES (?1, ?1 % 2, ?2) ON CONFLICT DO UPDATE SET data = ?2", topic,
            Blob{value});
      }
    });
    if (round % 5 == 0) store->database.checkpoint();
  }
  change([&] { store->database.run("DELETE FROM retained WHERE stored_us = 0"); });
  REQUIRE(store->database.scrub());
  change([&] { store->database.run("UPDATE retained SET stored_us = 2"); });
  const uint64_t rows = store->database.integer("SELECT count(*) FROM retained");
  store.reset();

  const std::string bytes = read_file(path, 64 * kMiB) + read_file(path + "-wal", 64 * kMiB);
  CHECK(bytes.find(marker_of(0)) == std::string::npos);
  CHECK(bytes.find(marker_of(1)) != std::string::npos);
  reopen();
  CHECK(store->database.integer("SELECT count(*) FROM retained WHERE stored_us = 2") == rows);
  CHECK(store->database.integer("SELECT integrity_check = 'ok' FROM pragma_integrity_check") == 1);
}

}  // namespace pssp::store
