#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "common/wire/frame.h"

namespace pssp::test {

struct SentFrame {
  wire::FrameType type;
  uint8_t flags;
  std::string body;
};

inline std::vector<SentFrame> split_frames(const ByteBuffer& bytes) {
  std::vector<SentFrame> frames;
  for (ByteReader reader(bytes.view()); !reader.at_end();) {
    const wire::FrameHeader header = wire::read_frame_header(reader.take(wire::kFrameHeaderBytes).data());
    frames.push_back({header.type, header.flags, std::string(reader.take(header.body_bytes))});
  }
  return frames;
}

}  // namespace pssp::test
