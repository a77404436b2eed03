#include <doctest/doctest.h>

#include <random>

#include "broker/persistence/store/store.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "common/wire/frame.h"
#include "common/wire/topic.h"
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
  uint64_t commit(const std::vector<std::string>& topics, bool succeeds = true) {
    Log::Append append(store->log, ++unix_us, 0);
    uint64_t sequence = 0;
    for (const std::string& topic : topics) {
      ByteBuffer content;
      wire::append_content(content, topic, {}, "payload");
      sequence = append.add(append.topic(topic).value(), content.view(), false, 0);
    }
    Transaction transaction(store->database);
    append.write(transaction);
    if (!succeeds) return sequence;
    transaction.commit();
    written.insert(written.end(), topics.begin(), topics.end());
    return sequence;
  }

  void drop_oldest_segment() const {
    Transaction transaction(store->database);
    store->log.drop_oldest_segment(transaction);
    transaction.commit();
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
  Options options{.row_bytes = 1024, .row_cache_bytes = 4096, .counter_pages_per_seal = 1};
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
    if (round < 29) store->log.seal();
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
    store->log.seal();
    if (round > 1) drop_oldest_segment();
    reopen();
  }
  drop_oldest_segment();
  reopen();
  CHECK(store->log.bytes() == 0);
  for (const char* topic : {"t/0", "t/500", "t/999"}) CHECK(commit({topic}) == 4);
}

TEST_CASE_FIXTURE(LogFixture, "a commit that fails gives its numbers back") {
  commit({"a"});
  commit({"a", "b"}, false);
  CHECK_FALSE(store->log.topics().find("b"));
  CHECK(commit({"a"}) == 2);
  CHECK(store->log.end() == 3);
}

TEST_CASE_FIXTURE(LogFixture, "skipping ahead passes every number that could have been given") {
  commit({"a"});
  store->log.skip_to(1000);
  reopen();
  CHECK(commit({"a"}) == 1000);
  CHECK(commit({"new"}) == 1000);
  CHECK(scan_all("#", 1, 10) == std::vector<Offset>{1, 1000, 1001});
}

TEST_CASE_FIXTURE(LogFixture, "a damaged row is never returned") {
  commit({"a"});
  commit({"a"});
  store->log.seal();
  commit({"a"});
  const auto damage = [&](Offset offset) {
    store->database.run("UPDATE log SET data = substr(data, 1, length(data) - 1) WHERE first_offset = ?",
                        offset);
  };
  damage(1);
  reopen();
  CHECK(store->log.row_of(1) == nullptr);
  CHECK(store->log.row_of(2)->record(2).sequence == 2);
  // In the tail it would leave the next sequence unknown.
  damage(3);
  CHECK_THROWS_AS(reopen(), Damage);
}

TEST_CASE("one changed bit fails a row, wherever it is") {
  Row row(7, 1000, 0);
  row.add(Record{.topic = 3, .sequence = 9, .expiry_seconds = 60, .content = "content"});
  row.add(Mark{5, "producer", 11});
  row.finish();
  const RowPtr parsed = Row::parse(7, row.blob());
  REQUIRE(parsed != nullptr);
  CHECK(parsed->record(7).posting().expires_unix_ms == 60'001);
  CHECK(parsed->marks().at(0).publish_id == 11);
  CHECK(Row::parse(8, row.blob()) == nullptr);
  for (size_t i = 0; i < row.blob().size(); ++i) {
    std::string blob(row.blob());
    blob[i] ^= 1;
    CHECK(Row::parse(7, blob) == nullptr);
  }
}

TEST_CASE_FIXTURE(LogFixture, "a principal keeps its most recently used producer marks") {
  const int64_t principal = store->principals.write({{"client", "user"}}).id;
  const auto mark = [&](size_t first, size_t end) {
    Log::Append append(store->log, unix_us += 1000, 0);
    append.add(append.topic("t").value(), "content", false, 0);
    for (size_t i = first; i < end; ++i) append.add(Mark{principal, concat(i), 42});
    Transaction transaction(store->database);
    append.write(transaction);
    transaction.commit();
  };
  mark(0, 1);
  reopen();
  CHECK(store->log.marks().find(principal, "0") == 42);
  mark(1, ProducerMarks::kMaxPerPrincipal + 1);
  store->log.seal();
  CHECK(store->log.marks().find(principal, "0") == 0);
  store->log.marks().forget_idle(ProducerMarks::kMaxIdleMs);
  CHECK(store->log.marks().find(principal, "1") == 42);
  store->log.marks().forget_idle(ProducerMarks::kMaxIdleMs + 1000);
  CHECK(store->log.marks().find(principal, "1") == 0);
}

}  // namespace pssp::store
