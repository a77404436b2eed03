#include "brokercli/recovery_commands.h"

#include <optional>

#include "brokercli/offline_commands.h"
#include "console/console.h"
#include "recovery/verify.h"
#include "store/lock.h"

namespace pssp::brokercli {
namespace {

void print_findings(std::string_view label, const recovery::Findings& findings) {
  for (const std::string& line : findings.lines()) console::print(concat(label, ": ", line));
  if (const size_t more = findings.count() - findings.lines().size(); more > 0) {
    console::print(concat(label, ": ", more, " more findings"));
  }
}

bool verify_and_report(recovery::Source& source) {
  const recovery::Verdict verdict = recovery::verify(source);
  print_findings("damaged", verdict.damage);
  console::print(concat(printable(source.database().path()), verdict.is_sound() ? " is sound" : " is damaged",
                        " (readable: ", verdict.messages, " messages, ", verdict.topics, " topics, ",
                        verdict.cursors, " cursors)"));
  return verdict.is_sound();
}

}  // namespace

int verify(const std::string& config_path, const std::string& file) {
  if (config_path.empty() && file.empty()) throw Failure("verify needs --config or --file");
  const std::string path = file.empty() ? load_for_database(config_path).storage.sqlite_path : file;
  // Another file gets no lock file beside it. SQLite's own lock still keeps this from a broker's.
  const auto lock = file.empty() ? std::optional(store::Lock::of_existing(path)) : std::nullopt;
  recovery::Source source(path);
  if (verify_and_report(source)) return 0;
  console::remark("pssp-broker salvage copies what is sound to a new file.");
  return 1;
}

}  // namespace pssp::brokercli
