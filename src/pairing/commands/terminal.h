#pragma once

#include <optional>
#include <string_view>

#include "pairing/protocol/secret_text.h"

namespace pssp::pairing::commands {

enum class Answer { yes, no, codes_differ };

// The person's side: messages go to standard error, and lines come from standard input.
class Terminal {
 public:
  Terminal() = default;
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() { end_question(); }

  // The window's height. Empty if standard error is no terminal, or does not tell.
  static std::optional<size_t> lines();

  // Adds the newline. A closed standard error is no reason to stop.
  void say(std::string_view line);

  // Blocks. The line is empty at the end of input, and cut short after `max_bytes`.
  SecretText read_line(std::string_view prompt, size_t max_bytes);

  // Discards what was typed ahead, so that a stray key cannot approve a code that nobody has seen.
  void ask(std::string_view question);
  // Does not block. Only a whole line of "y" or "yes" approves; the end of input refuses.
  std::optional<Answer> poll_answer();

 private:
  enum class Input { incomplete, line, ended };

  Input read_available(size_t max_bytes, int timeout_ms);
  void end_question();

  SecretText line_;
  bool question_open_ = false;
};

}  // namespace pssp::pairing::commands
