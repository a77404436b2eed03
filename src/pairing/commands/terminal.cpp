#include "pairing/commands/terminal.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "common/base/text.h"

namespace pssp::pairing::commands {
namespace {

constexpr size_t kMaxAnswerBytes = 64;

void write_to_person(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace

std::optional<size_t> Terminal::lines() {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row == 0) return std::nullopt;
  return window.ws_row;
}

void Terminal::say(std::string_view line) {
  end_question();
  write_to_person(concat(line, '\n'));
}

pairing::SecretText Terminal::read_line(std::string_view prompt, size_t max_bytes) {
  if (isatty(STDIN_FILENO) != 0) write_to_person(prompt);
  while (read_available(max_bytes, -1) == Input::incomplete) continue;
  return std::exchange(line_, {});
}

void Terminal::ask(std::string_view question) {
  tcflush(STDIN_FILENO, TCIFLUSH);
  write_to_person(concat(question, " [y]es, [N]o, the codes [d]iffer: "));
  question_open_ = true;
}

std::optional<Answer> Terminal::poll_answer() {
  const Input input = read_available(kMaxAnswerBytes, 0);
  if (input == Input::incomplete) return std::nullopt;
  // A terminal has echoed the newline.
  if (input == Input::line && isatty(STDIN_FILENO) != 0) question_open_ = false;
  end_question();
  std::string word(trim(std::exchange(line_, {}).view()));
  std::transform(word.begin(), word.end(), word.begin(), [](unsigned char c) { return std::tolower(c); });
  if (input == Input::line && (word == "y" || word == "yes")) return Answer::yes;
  return word == "d" || word == "differ" ? Answer::codes_differ : Answer::no;
}

// A byte at a time, so that what follows the line stays for the next question.
Terminal::Input Terminal::read_available(size_t max_bytes, int timeout_ms) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  while (line_.size() <= max_bytes) {
    if (poll(&input, 1, timeout_ms) <= 0) return Input::incomplete;
    char byte = 0;
    const ssize_t count = read(STDIN_FILENO, &byte, 1);
    if (count < 0 && (errno == EINTR || errno == EAGAIN)) return Input::incomplete;
    if (count <= 0) break;
    if (byte == '\n') return Input::line;
    line_.append({&byte, 1});
  }
  return Input::ended;
}

void Terminal::end_question() {
  if (question_open_) write_to_person("\n");
  question_open_ = false;
}

}  // namespace pssp::pairing::commands
