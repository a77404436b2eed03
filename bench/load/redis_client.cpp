#include <charconv>

#include "bench/load/fleet.h"
#include "common/base/text.h"

namespace pssp::bench {
namespace {

std::string bulk_string(std::string_view text) {
  return concat('$', text.size(), "\r\n", text, "\r\n");
}

// The start of a command that has `more` further arguments.
std::string redis_command(const std::vector<std::string>& words, size_t more = 0) {
  std::string command = concat('*', words.size() + more, "\r\n");
  for (const std::string& word : words) command += bulk_string(word);
  return command;
}

// Pub/sub at QoS 0. At QoS 1, one stream with the topic as the field's name, which is much cheaper for Redis
// than a stream for each topic, and a consumer group.
//
// Replies are read as a flat run of RESP2 elements: their shapes are fixed, so counting strings is enough.
class RedisClient final : public Client {
 public:
  using Client::Client;

  void publish(std::string_view topic, std::string_view payload) override {
    std::array<char, 20> digits{};
    const std::string_view length(digits.data(),
                                  std::to_chars(digits.begin(), digits.end(), topic.size()).ptr);
    append_all(out(), before_topic_, length, "\r\n", topic, before_payload_, payload, "\r\n");
  }

 private:
  std::string publish_command() const {
    if (!streams_) return redis_command({"PUBLISH"}, 2);
    if (options().retain_bytes == 0) return redis_command({"XADD", options().prefix, "*"}, 2);
    const std::string entries = std::to_string(options().retain_bytes / options().payload_bytes);
    return redis_command({"XADD", options().prefix, "MAXLEN", "~", entries, "*"}, 2);
  }

  void greet() override {
    if (!role().subscribes) {
      out().append(redis_command({"PING"}));
      if (!streams_) out().append(redis_command({"CLIENT", "REPLY", "OFF"}));
    } else if (streams_) {
      out().append(redis_command({"XGROUP", "CREATE", options().prefix, group_, "$", "MKSTREAM"}));
    } else {
      const std::string channel = filter('*');
      const bool is_pattern = channel.ends_with('*');
      out().append(redis_command({is_pattern ? "PSUBSCRIBE" : "SUBSCRIBE", channel}));
      strings_per_message_ = is_pattern ? 4 : 3;
    }
  }

  size_t parse(std::string_view input) override {
    size_t used = 0;
    for (size_t end = 0; (end = input.find('\n', used)) != std::string_view::npos;) {
      const std::string_view line = input.substr(used, end - used - 1);
      size_t bytes = 0;
      if (line.starts_with('$') || line.starts_with('*')) {
        std::from_chars(line.data() + 1, line.data() + line.size(), bytes);
      }
      if (!line.starts_with('$')) {
        line.starts_with('*') ? on_array(bytes) : on_status(line);
        used = end + 1;
        continue;
      }
      if (input.size() - end < 3 || input.size() - end - 3 < bytes) break;
      if (is_ready_) on_string(input.substr(end + 1, bytes), input.substr(used, end + 3 + bytes - used));
      used = end + 3 + bytes;
    }
    return used;
  }

  void on_status(std::string_view line) {
    if (line.starts_with('-') && !line.starts_with("-BUSYGROUP")) throw Failure(std::string(line));
    if (std::exchange(is_ready_, true)) return;
    if (streams_ && role().subscribes) read_next();
    ready();
  }

  // XREADGROUP answers [[stream, [[id, [topic, payload]], ...]]].
  void on_array(size_t size) {
    if (streams_ && ++arrays_ == 3) entries_ = entries_left_ = size;
  }

  void on_string(std::string_view text, std::string_view encoded) {
    if (!role().subscribes) return confirm(1);
    if (streams_ && entries_left_ == 0) return;
    if (streams_ && strings_ == 0) entry_ids_.append(encoded);
    if (++strings_ < strings_per_message_) return;
    strings_ = 0;
    deliver(text);
    if (!streams_ || --entries_left_ > 0) return;
    append_all(out(), redis_command({"XACK", options().prefix, group_}, entries_), entry_ids_.view());
    entry_ids_.clear();
    read_next();
  }

  void read_next() {
    arrays_ = 0;
    out().append(read_command_);
  }

  const bool streams_ = options().qos == 1;
  const std::string group_ = options().group.empty() ? role().name : options().group;
  const std::string before_topic_ = publish_command() + '$';
  const std::string before_payload_ = concat("\r\n$", options().payload_bytes, "\r\n");
  const std::string read_command_ =
      redis_command({"XREADGROUP", "GROUP", group_, role().name, "COUNT", std::to_string(options().window),
                     "BLOCK", "0", "STREAMS", options().prefix, ">"});
  bool is_ready_ = false;
  int strings_per_message_ = 3;
  int strings_ = 0;
  size_t arrays_ = 0;
  size_t entries_ = 0;
  size_t entries_left_ = 0;
  ByteBuffer entry_ids_;
};

}  // namespace

std::unique_ptr<Client> make_redis_client(Fleet& fleet, Role role) {
  return std::make_unique<RedisClient>(fleet, std::move(role));
}

}  // namespace pssp::bench
