// A recording device. On the command "record NAME" it streams a WAV file at the pace of its sound, as if
// from a microphone; on "quit" it exits. Its chunks go through a spool, so they survive an outage and
// its own death.
//
//   g++ -std=c++20 recorder.cpp $(pkg-config --cflags --libs pssp) -o recorder
//   ./recorder PROFILE DEVICE_ID WAV_FILE [SPOOL_FOLDER]

#include <pssp/client.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>

namespace {

constexpr std::chrono::milliseconds kChunkDuration{20};
constexpr std::string_view kRecord = "record ";

struct Sound {
  std::string bytes;
  size_t chunk_bytes = 0;
};

Sound read_wav(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream content;
  content << file.rdbuf();
  std::string bytes = content.str();

  const size_t format_at = bytes.find("fmt ", 12);
  if (!bytes.starts_with("RIFF") || format_at == std::string::npos || format_at + 20 > bytes.size()) {
    throw std::runtime_error(path + " is not a WAV file");
  }
  size_t bytes_per_second = 0;
  for (size_t i = 0; i < 4; ++i) {
    bytes_per_second |= size_t{static_cast<unsigned char>(bytes[format_at + 16 + i])} << (8 * i);
  }
  const size_t chunk_bytes = bytes_per_second * static_cast<size_t>(kChunkDuration.count()) / 1000;
  return {std::move(bytes), std::clamp<size_t>(chunk_bytes, 64, 65'536)};
}

// A chunk's ID is its command's sequence, followed by its own number. So when a command comes again, after a
// lost connection or a restart, the last ID says which chunks are safe already.
void stream(pssp::Client& client, const std::string& topics, const pssp::Message& command,
            const Sound& sound) {
  constexpr unsigned kChunkNumberBits = 24;
  const std::string name = command.payload.substr(kRecord.size());
  const uint64_t last_id = client.last_publish_id();
  uint64_t id = command.sequence << kChunkNumberBits;
  auto due = std::chrono::steady_clock::now();
  for (size_t at = 0; at < sound.bytes.size(); at += sound.chunk_bytes) {
    if (++id <= last_id) continue;
    const pssp::Headers headers = {
        {"recording", name}, {"at", std::to_string(at)}, {"size", std::to_string(sound.bytes.size())}};
    const std::string_view chunk = std::string_view(sound.bytes).substr(at, sound.chunk_bytes);
    client.publish(topics + "/audio/chunks", chunk, {.headers = headers, .publish_id = id});
    std::cout << at + chunk.size() << '\n' << std::flush;
    std::this_thread::sleep_until(due += kChunkDuration);
  }
  client.flush();
}

void serve(const std::string& profile, const std::string& device_id, const Sound& sound,
           const std::string& spool) {
  const std::string topics = "/api/devices/" + device_id;
  pssp::Client client(pssp::Profile::load(profile), {.spool_directory = spool});
  client.publish(topics + "/heartbeat", "idle", {.qos = 0, .retain = true});

  const auto obey = [&](const pssp::Message& command) {
    if (command.payload == "quit") {
      command.subscription().unsubscribe();
    } else if (command.payload.starts_with(kRecord) && command.qos == 1) {
      client.publish(topics + "/heartbeat", "recording", {.qos = 0, .retain = true});
      stream(client, topics, command, sound);
      client.publish(topics + "/heartbeat", "idle", {.qos = 0, .retain = true});
    } else {
      std::cerr << "recorder: skipped an unknown command\n";
    }
  };
  client.subscribe(topics + "/commands", {.worker_id = "recorder"}, obey).wait();
  client.close();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4 && argc != 5) {
    std::cerr << "usage: recorder PROFILE DEVICE_ID WAV_FILE [SPOOL_FOLDER]\n";
    return 2;
  }
  try {
    serve(argv[1], argv[2], read_wav(argv[3]), argc == 5 ? argv[4] : "");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "recorder: " << error.what() << '\n';
    return 1;
  }
}
