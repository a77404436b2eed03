// A logged-in client's byte stream, cut anywhere, through a real session and router with a second core.

#define DOCTEST_CONFIG_DISABLE
#include "common/wire/topic.h"
#include "fuzz.h"
#include "unit/broker/network/rig.h"

namespace pssp::fuzz {

void run(std::string_view input) {
  using namespace network::test;
  const size_t chunk_bytes = 1 + take_byte(input);
  // Making the cores costs far more than a run, so each run leaves them as it found them.
  static Rig rig(2);
  static Client& bystander = rig.subscriber("news/#", 1);
  Client& client = rig.connect();
  for (size_t reads = 1; !input.empty(); ++reads) {
    client.send(take_chunk(input, chunk_bytes));
    if (reads % 16 == 0) rig.settle();
  }
  client.session.on_input_ended("closed", {});
  for (int round = 0; round < 100 && !client.session.is_released(); ++round) rig.settle();

  require(client.session.is_finished() && client.session.is_released() && client.stream.empty());
  for (const Frame& reply : client.frames) {
    const bool fatal = reply.type == FrameType::error && reply.flags == wire::flag::kFatal;
    require(!fatal || &reply == &client.frames.back());
  }
  require(bystander.session.is_open());
  for (const Frame& heard : bystander.frames) {
    const std::optional<wire::Message> message = wire::parse_message(heard.flags, heard.body);
    require(heard.type == FrameType::message && message && wire::is_valid_topic(message->content.topic));
    require(wire::matches("news/#", message->content.topic));
  }
  bystander.frames.clear();
  rig.cores[0].clients.clear();
  rig.cores[0].commands.clear();
  rig.cores[0].publishes.clear();
}

}  // namespace pssp::fuzz
