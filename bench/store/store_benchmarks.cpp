// The store alone, on a real file in $TMPDIR: the commit path, and the log's index against the obvious other
// layout, which has a row for each segment and topic and updates a row for each counter.

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <random>

#include "broker/persistence/store/draft.h"
#include "broker/persistence/store/store.h"
#include "common/base/clock.h"
#include "common/base/text.h"

namespace pssp::store {
namespace {

constexpr size_t kMessagesPerSegment = 25'000;  // 4 MiB of 128-byte payloads.

std::string topic_name(size_t number) {
  return concat("/api/devices/", number, "/audio/chunks");
}

template <typename Action>
double seconds_of(Action action) {
  const Instant started = Clock::now();
  action();
  return std::chrono::duration<double>(Clock::now() - started).count();
}

class Scratch {
 public:
  explicit Scratch(size_t topics) {
    Store::initialize(file_.path(), {});
    reopen();
    store->database.preallocate();
    store->database.execute(
        "CREATE TABLE row_postings (segment_and_topic INTEGER PRIMARY KEY, data BLOB);"
        "CREATE TABLE row_counters (topic INTEGER PRIMARY KEY, sequence INTEGER)");
    Log::Append append(store->log, 1, 0);
    Transaction transaction(store->database);
    for (size_t i = 0; i < topics; ++i) {
      append.topic(topic_name(i));
      store->database.run("INSERT INTO row_counters VALUES (?, 0)", i);
    }
    append.write(transaction);
    transaction.commit();
    store->database.checkpoint();
  }

  void reopen() {
    store.reset();
    store = std::make_unique<Store>(file_.path(), Options());
  }

  // As the persistence thread does it, apart from sealing.
  void commit(std::span<const TopicId> topics, size_t content_bytes) const {
    const std::string content(content_bytes, 'x');
    const size_t bytes = topics.size() * (content_bytes + Log::Append::kRecordOverheadBytes);
    store->database.make_room(bytes);
    Log::Append append(store->log, unix_microseconds(), bytes);
    for (const TopicId topic : topics) append.add(topic, content, false, 0);
    Transaction transaction(store->database);
    append.write(transaction);
    transaction.commit();
    store->database.checkpoint_if_due();
  }

  void seal_as_rows(SegmentId segment, std::vector<TopicId> topics) const {
    std::sort(topics.begin(), topics.end());
    topics.erase(std::unique(topics.begin(), topics.end()), topics.end());
    Transaction transaction(store->database);
    for (const TopicId topic : topics) {
      store->database.run("INSERT INTO row_postings VALUES (?, ?)", uint64_t{segment} << 32 | topic,
                          Blob{"12345678"});
      store->database.run("UPDATE row_counters SET sequence = sequence + 1 WHERE topic = ?", topic);
    }
    transaction.commit();
  }

  std::vector<TopicId> random_topics(size_t count, size_t among) {
    std::vector<TopicId> topics(count);
    for (TopicId& topic : topics) topic = random_() % among;
    return topics;
  }

 private:
  static std::string unused_path() {
    static int files = 0;
    const char* folder = std::getenv("TMPDIR");
    return concat(folder != nullptr ? folder : "/tmp", "/pssp-store-benchmark-", getpid(), '-', ++files);
  }

  Draft file_{unused_path()};
  std::mt19937 random_{1};

 public:
  std::unique_ptr<Store> store;
};

// Synced commits over 10,000 topics, with sealing, checkpoints and retention at 64 MiB.
void commit_path(benchmark::State& state) {
  Scratch scratch(10'000);
  Log& log = scratch.store->log;
  const size_t content_bytes = state.range(1) + 32;
  for ([[maybe_unused]] auto iteration : state) {
    scratch.commit(scratch.random_topics(state.range(0), 10'000), content_bytes);
    if (log.is_tail_ripe(UINT64_MAX, 0)) log.seal();
    if (log.bytes() < 64 * kMiB) continue;
    Transaction transaction(scratch.store->database);
    log.drop_oldest_segment(transaction);
    transaction.commit();
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(commit_path)
    ->ArgNames({"messages", "payload"})
    ->Args({1, 128})
    ->Args({1024, 128})
    ->Args({4096, 128})
    ->Args({128, 16'384})
    ->MinTime(1.5)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

// How long sealing one segment stalls commits, its checkpoint included.
void seal(benchmark::State& state) {
  Scratch scratch(state.range(0));
  SegmentId segment = 0;
  for ([[maybe_unused]] auto iteration : state) {
    const std::vector<TopicId> topics = scratch.random_topics(kMessagesPerSegment, state.range(0));
    scratch.commit(topics, 160);
    scratch.store->database.checkpoint();
    state.SetIterationTime(seconds_of([&] {
      state.range(1) != 0 ? scratch.seal_as_rows(++segment, topics) : scratch.store->log.seal();
      scratch.store->database.checkpoint_if_due();
    }));
  }
  state.counters["open_ms"] = seconds_of([&] { scratch.reopen(); }) * 1000;
}
BENCHMARK(seal)
    ->ArgNames({"topics", "as_rows"})
    ->ArgsProduct({{10'000, 1'000'000}, {0, 1}})
    ->Iterations(8)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

// 10,000 devices resume at once, each owed 10 messages that are spread over 1,000 segments. With a row for
// each segment and topic, a device has to ask every segment.
void resume(benchmark::State& state) {
  constexpr size_t kDevices = 10'000;
  constexpr SegmentId kSegments = 1000;
  const bool as_rows = state.range(0) != 0;
  Scratch scratch(2 * kDevices);
  for (SegmentId segment = 1; segment <= kSegments; ++segment) {
    std::vector<TopicId> topics = scratch.random_topics(900, kDevices);
    for (TopicId& busy : topics) busy += kDevices;
    for (TopicId device = segment % 100; device < kDevices; device += 100) topics.push_back(device);
    scratch.commit(topics, 40);
    as_rows ? scratch.seal_as_rows(segment, topics) : scratch.store->log.seal();
  }
  Store& store = *scratch.store;
  size_t found = 0;
  for ([[maybe_unused]] auto iteration : state) {
    for (TopicId device = 0; device < kDevices; ++device) {
      std::vector<Posting> postings;
      if (!as_rows) store.log.scan(topic_name(device), 1, 1024, postings);
      found += postings.size();
      for (uint64_t segment = 1; as_rows && segment <= kSegments; ++segment) {
        found += store.database.integer("SELECT 1 FROM row_postings WHERE segment_and_topic = ?",
                                        segment << 32 | device);
      }
    }
  }
  if (found != kDevices * 10) state.SkipWithError("the devices did not find their messages");
}
BENCHMARK(resume)->ArgName("as_rows")->Arg(0)->Arg(1)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace pssp::store

BENCHMARK_MAIN();
