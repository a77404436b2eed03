// The store alone, on real files in $TMPDIR: the commit path, closing a segment, and searching the index.

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "unit/broker/persistence/store/waiting.h"

namespace pssp::store {
namespace {

constexpr size_t kMessagesPerSegment = 25'000;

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
  // With one message on each topic, in a segment that has been removed.
  explicit Scratch(size_t topics) {
    std::filesystem::create_directory(folder_);
    write_private_file(path(), "");
    Store::initialize(path(), {});
    reopen();
    store->database.preallocate();
    test::commit_and_wait(*store, 1, 0, [&](Append& append) {
      for (size_t i = 0; i < topics; ++i) append.add(append.own_topic(topic_name(i)), "", false, 0);
    });
    store->writer.close_soon();
    test::remove_oldest_segment(*store);
    store->database.checkpoint();
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    store.reset();
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  void reopen() {
    store.reset();
    store = std::make_unique<Store>(path(), Options{.uses_io_uring = true});
  }

  // One commit at a time, where the persistence thread would overlap the large ones.
  void commit(std::span<const TopicId> topics, size_t content_bytes) const {
    const std::string content(content_bytes, 'x');
    const size_t bytes = topics.size() * (content_bytes + Row::kRecordOverheadBytes);
    test::commit_and_wait(*store, unix_microseconds(), bytes, [&](Append& append) {
      for (const TopicId topic : topics) append.add(topic, content, false, 0);
    });
    store->rows.trim();
    store->files.keep_up({}, store->log.bytes(), store->log.begin());
    store->committer.advance();
    store->database.checkpoint_if_due();
  }

  std::vector<TopicId> random_topics(size_t count, size_t among) {
    std::vector<TopicId> topics(count);
    for (TopicId& topic : topics) topic = random_() % among;
    return topics;
  }

  std::unique_ptr<Store> store;

 private:
  std::string path() const { return folder_ / "pssp.db"; }

  std::filesystem::path folder_ =
      std::filesystem::temp_directory_path() / concat("pssp-store-benchmark-", getpid());
  std::mt19937 random_{1};
};

// Durable commits over 10,000 topics, with closing, checkpoints and retention at 256 MiB.
void commit_path(benchmark::State& state) {
  Scratch scratch(10'000);
  for ([[maybe_unused]] auto iteration : state) {
    scratch.commit(scratch.random_topics(state.range(0), 10'000), state.range(1) + 32);
    if (scratch.store->log.bytes() >= 256 * kMiB) test::remove_oldest_segment(*scratch.store);
  }
  state.SetItemsProcessed(state.iterations() * state.range(0));
}
BENCHMARK(commit_path)
    ->ArgNames({"messages", "payload"})
    ->Args({1, 128})
    ->Args({1024, 128})
    ->Args({4096, 128})
    ->Args({64, 16'384})
    ->MinTime(1.5)
    ->UseRealTime()
    ->Unit(benchmark::kMicrosecond);

// How long closing one segment holds up commits, a checkpoint that it causes included.
void close_segment(benchmark::State& state) {
  Scratch scratch(state.range(0));
  for ([[maybe_unused]] auto iteration : state) {
    scratch.commit(scratch.random_topics(kMessagesPerSegment, state.range(0)), 160);
    state.SetIterationTime(seconds_of([&] {
      scratch.store->writer.close_soon();
      scratch.store->database.checkpoint_if_due();
    }));
  }
  state.counters["open_ms"] = seconds_of([&] { scratch.reopen(); }) * 1000;
}
BENCHMARK(close_segment)
    ->ArgName("topics")
    ->Arg(10'000)
    ->Arg(1'000'000)
    ->Iterations(8)
    ->UseManualTime()
    ->Unit(benchmark::kMillisecond);

// 10,000 devices resume at once, each owed 10 messages that are spread over 1,000 segments.
void resume(benchmark::State& state) {
  constexpr size_t kDevices = 10'000;
  constexpr SegmentId kSegments = 1000;
  Scratch scratch(2 * kDevices);
  for (SegmentId segment = 1; segment <= kSegments; ++segment) {
    std::vector<TopicId> topics = scratch.random_topics(900, kDevices);
    for (TopicId& busy : topics) busy += kDevices;
    for (TopicId device = segment % 100; device < kDevices; device += 100) topics.push_back(device);
    scratch.commit(topics, 40);
    scratch.store->writer.close_soon();
  }
  size_t found = 0;
  for ([[maybe_unused]] auto iteration : state) {
    for (TopicId device = 0; device < kDevices; ++device) {
      std::vector<Posting> postings;
      scratch.store->log.scan(topic_name(device), 1, 1024, postings);
      found += postings.size();
    }
  }
  if (found != kDevices * 10) state.SkipWithError("the devices did not find their messages");
}
BENCHMARK(resume)->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace pssp::store

BENCHMARK_MAIN();
