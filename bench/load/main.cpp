#include <sys/resource.h>

#include <cstdio>

#include "bench/load/commands.h"
#include "common/base/text.h"
#include "common/console/console.h"

namespace pssp::bench {
namespace {

std::string format_figure(const json::Value& value) {
  if (const std::string* text = value.if_string()) return *text;
  const double* number = value.if_double();
  if (number == nullptr) return value.dump();
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", *number < 10 ? 3 : *number < 1000 ? 1 : 0, *number);
  return digits.data();
}

// "perSecond" becomes "per second".
std::string in_words(std::string_view name) {
  std::string words;
  for (const char letter : name) {
    if (std::isupper(letter) != 0) words += ' ';
    words += static_cast<char>(std::tolower(letter));
  }
  return words;
}

// Lists, which are long, appear in JSON only.
void add_rows(const json::Object& report, std::string_view heading, console::Table& rows) {
  for (const auto& [name, value] : report.members()) {
    const std::string label = concat(heading, in_words(name));
    if (const json::Object* inner = value.if_object(); inner == nullptr) {
      if (value.if_array() == nullptr) rows.push_back({label, format_figure(value)});
    } else if (name != "microseconds") {
      add_rows(*inner, label + ": ", rows);
    } else {
      for (const auto& [percent, figure] : inner->members()) {
        rows.push_back({concat(heading, 'p', percent, ' ', name), format_figure(figure)});
      }
    }
  }
}

void print_report(const json::Object& report) {
  console::Table rows;
  add_rows(report, "", rows);
  console::print_table(rows);
}

void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int run_command(const Options& options) {
  if (options.command == Command::help || options.command == Command::version) {
    console::print(options.command == Command::help ? usage() : "pssp-bench " PSSP_VERSION);
    return 0;
  }
  allow_all_descriptors();
  if (options.command == Command::relay) run_relay(options);
  const json::Object report = options.command == Command::flow          ? run_flow(options)
                              : options.command == Command::connections ? run_connections(options)
                              : options.command == Command::provision   ? run_provision(options)
                              : options.command == Command::replay      ? run_replay(options)
                                                                        : run_disk(options);
  options.json ? console::print(report.dump()) : print_report(report);
  if (!report.boolean_or("complete", true)) throw Failure("not every message arrived exactly once");
  return 0;
}

}  // namespace
}  // namespace pssp::bench

int main(int argc, char** argv) {
  int status_on_failure = 2;
  try {
    const pssp::bench::Options options = pssp::bench::parse_options(argc, argv);
    status_on_failure = 1;
    return pssp::bench::run_command(options);
  } catch (const std::exception& error) {
    pssp::console::remark(pssp::concat("pssp-bench: ", error.what()));
    return status_on_failure;
  }
}
