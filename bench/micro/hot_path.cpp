// The steps of a message through a network core, each by itself.

#include <benchmark/benchmark.h>

#include <thread>

#include "broker/routing/filter_tree.h"
#include "common/base/text.h"
#include "common/crypto/transport.h"
#include "common/io/pipe.h"
#include "common/wire/frame.h"

namespace pssp {
namespace {

constexpr std::string_view kTopic = "/api/devices/4711/audio";
constexpr size_t kPayloadBytes = 128;

void parse_publish(benchmark::State& state) {
  ByteBuffer frame;
  wire::append_publish(frame, 1, 0, kTopic, {}, std::string(kPayloadBytes, 'x'));
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(frame);
    const wire::FrameHeader header = wire::read_frame_header(frame.data());
    benchmark::DoNotOptimize(wire::parse_publish(header.flags, frame.view().substr(wire::kFrameHeaderBytes)));
  }
}
BENCHMARK(parse_publish);

void append_message(benchmark::State& state) {
  ByteBuffer content;
  wire::append_content(content, kTopic, {}, std::string(kPayloadBytes, 'x'));
  ByteBuffer frame;
  for ([[maybe_unused]] auto _ : state) {
    frame.clear();
    wire::append_message(frame, 1, {.delivery_id = 1}, content.view(), false);
    benchmark::DoNotOptimize(frame);
  }
}
BENCHMARK(append_message);

void check_topic_and_permission(benchmark::State& state) {
  for ([[maybe_unused]] auto _ : state) {
    benchmark::DoNotOptimize(wire::is_valid_topic(kTopic) && wire::matches("/api/devices/4711/+", kTopic));
  }
}
BENCHMARK(check_topic_and_permission);

// The argument is the size of the plaintext.
void seal(benchmark::State& state) {
  crypto::Transport sender = crypto::Transport::records(crypto::random_key(), crypto::random_key());
  const std::string plaintext(state.range(0), 'x');
  ByteBuffer records;
  for ([[maybe_unused]] auto _ : state) {
    records.clear();
    sender.seal(plaintext, records);
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(seal)->Arg(150)->Arg(1500)->Arg(16 * kKiB)->Arg(64 * kKiB);

// A record opens only once, so each is sealed here too.
void seal_and_open(benchmark::State& state) {
  const crypto::Key forth = crypto::random_key();
  const crypto::Key back = crypto::random_key();
  crypto::Transport sender = crypto::Transport::records(forth, back);
  crypto::Transport receiver = crypto::Transport::records(back, forth);
  ByteBuffer plaintext(std::string(state.range(0), 'x'));
  ByteBuffer records;
  for ([[maybe_unused]] auto _ : state) {
    records.clear();
    sender.seal(plaintext.view(), records);
    plaintext.clear();
    PSSP_CHECK(receiver.open(records.view(), plaintext));
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}
BENCHMARK(seal_and_open)->Arg(150)->Arg(1500)->Arg(16 * kKiB)->Arg(64 * kKiB);

// The argument is the number of devices. Each has a filter and a topic, and one more filter matches them all.
void match_in_tree(benchmark::State& state) {
  routing::FilterTree<int> tree;
  std::vector<std::string> topics;
  tree["/api/devices/+/audio"];
  for (int64_t device = 0; device < state.range(0); ++device) {
    tree[concat("/api/devices/", device, "/commands/#")];
    topics.push_back(concat("/api/devices/", device, "/audio"));
  }
  size_t next = 0;
  for ([[maybe_unused]] auto _ : state) {
    tree.match(topics[next++ % topics.size()], [](int& route) { benchmark::DoNotOptimize(route); });
  }
}
BENCHMARK(match_in_tree)->RangeMultiplier(10)->Range(100, 100'000);

void queue_push_and_pop(benchmark::State& state) {
  io::SpscQueue<uint64_t> queue(16);
  for ([[maybe_unused]] auto _ : state) {
    uint64_t item = 1;
    queue.try_push(item);
    benchmark::DoNotOptimize(queue.try_pop());
  }
}
BENCHMARK(queue_push_and_pop);

// Two hops between threads. With an argument of 1 a thread sleeps while it waits; with 0 it spins.
void pipe_round_trip(benchmark::State& state) {
  io::Doorbell here;
  io::Doorbell there;
  io::Pipe<bool> forth(16, here, there);
  io::Pipe<bool> back(16, there, here);
  const auto await = [sleeps = state.range(0) == 1](io::Pipe<bool>& pipe, io::Doorbell& doorbell) {
    for (;;) {
      if (sleeps) doorbell.begin_turn();
      if (const std::optional<bool> goes_on = pipe.receive()) return *goes_on;
      if (sleeps) doorbell.sleep_until(kNever);
    }
  };
  const std::jthread echo([&] {
    while (await(forth, there)) back.send(true);
  });
  for ([[maybe_unused]] auto _ : state) {
    forth.send(true);
    await(back, here);
  }
  forth.send(false);
}
BENCHMARK(pipe_round_trip)->Arg(0)->Arg(1)->UseRealTime();

}  // namespace
}  // namespace pssp

BENCHMARK_MAIN();
