// A recording device. On the command "record NAME" it streams a WAV file at the pace of its sound, as if
// from a microphone; on "quit" it exits.
//
//   g++ -std=c++20 recorder.cpp $(pkg-config --cflags --libs pssp) -o recorder
//   ./recorder PROFILE DEVICE_ID WAV_FILE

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

// While the broker is away, publish() buffers, and later resends without duplicates.
void stream(pssp::Client& client, const std::string& topics, const std::string& name, const Sound& sound) {
  auto due = std::chrono::steady_clock::now();
  for (size_t at = 0; at < sound.bytes.size(); at += sound.chunk_bytes) {
    const pssp::Headers headers = {
        {"recording", name}, {"at", std::to_string(at)}, {"size", std::to_string(sound.bytes.size())}};
    client.publish(topics + "/audio/chunks", std::string_view(sound.bytes).substr(at, sound.chunk_bytes),
                   {.headers = headers});
    std::this_thread::sleep_until(due += kChunkDuration);
  }
  client.flush();
}

void serve(const std::string& profile, const std::string& device_id, const Sound& sound) {
  const std::string topics = "/api/devices/" + device_id;
  pssp::Client client(pssp::Profile::load(profile));
  client.publish(topics + "/heartbeat", "idle", {.qos = 0});

  const auto obey = [&](const pssp::Message& command) {
    if (command.payload == "quit") {
      command.subscription().unsubscribe();
    } else if (command.payload.starts_with("record ")) {
      client.publish(topics + "/heartbeat", "recording", {.qos = 0});
      stream(client, topics, command.payload.substr(7), sound);
      client.publish(topics + "/heartbeat", "idle", {.qos = 0});
    } else {
      std::cerr << "recorder: skipped an unknown command\n";
    }
  };
  // A command comes again if the connection ends while it is obeyed. Its sequence gives it away.
  uint64_t last_sequence = 0;
  const auto on_command = [&](const pssp::Message& command) {
    if (command.qos == 1 && command.sequence <= last_sequence) return;
    last_sequence = std::max(last_sequence, command.sequence);
    obey(command);
  };
  client.subscribe(topics + "/commands", {.worker_id = "recorder"}, on_command).wait();
  client.close();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: recorder PROFILE DEVICE_ID WAV_FILE\n";
    return 2;
  }
  try {
    serve(argv[1], argv[2], read_wav(argv[3]));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "recorder: " << error.what() << '\n';
    return 1;
  }
}
