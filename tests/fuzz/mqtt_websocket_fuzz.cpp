// A WebSocket client's upgrade and frames: however reads cut them, the outcome is the same.

#include <string>

#include "common/base/text.h"
#include "common/mqtt/websocket/frames.h"
#include "common/mqtt/websocket/upgrade.h"
#include "fuzz.h"

namespace pssp::fuzz {
namespace {

using Progress = mqtt::WebSocketUpgrade::Progress;

// The response and what follows the request, or "" unless it is accepted.
std::string upgrade_in_chunks(std::string_view input, size_t chunk_bytes) {
  mqtt::WebSocketUpgrade upgrade;
  while (!input.empty()) {
    std::string_view chunk = take_chunk(input, chunk_bytes);
    const Progress progress = upgrade.receive(chunk);
    require(progress != Progress::incomplete || chunk.empty());
    if (progress == Progress::incomplete) continue;
    require(upgrade.response().starts_with(progress == Progress::accepted ? "HTTP/1.1 101 " : "HTTP/1.1 4"));
    return progress == Progress::accepted ? concat(upgrade.response(), chunk, input) : "";
  }
  return "";
}

// The stream that the frames hold, then why they ended, then all that is sent back.
std::string open_in_chunks(std::string_view input, size_t chunk_bytes) {
  mqtt::WebSocketFrames frames;
  ByteBuffer outcome;
  const size_t input_bytes = input.size();
  while (!input.empty()) {
    const bool is_open = frames.open(take_chunk(input, chunk_bytes), outcome);
    require(is_open == frames.error().empty());
  }
  require(outcome.size() <= input_bytes);
  outcome.append(frames.error());
  frames.close(outcome);
  return std::string(outcome.view());
}

}  // namespace

void run(std::string_view input) {
  const size_t chunk_bytes = take_byte(input) + size_t{1};
  require(upgrade_in_chunks(input, chunk_bytes) == upgrade_in_chunks(input, input.size()));
  require(open_in_chunks(input, chunk_bytes) == open_in_chunks(input, input.size()));
}

}  // namespace pssp::fuzz
