#include "broker/commands/recovery_commands.h"

#include <optional>

#include "broker/commands/offline_commands.h"
#include "broker/persistence/recovery/backup.h"
#include "broker/persistence/recovery/offline_backup.h"
#include "broker/persistence/recovery/restore.h"
#include "broker/persistence/recovery/salvage.h"
#include "broker/persistence/recovery/verify.h"
#include "broker/persistence/store/lock.h"
#include "common/console/console.h"

namespace pssp::commands {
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
  console::print(concat(printable(source.path()), verdict.is_sound() ? " is sound" : " is damaged",
                        " (readable: ", verdict.messages, " messages, ", verdict.topics, " topics, ",
                        verdict.cursors, " cursors)"));
  return verdict.is_sound();
}

void print_leap(const recovery::Leap& leap) {
  console::print(
      concat("New offsets and sequences start at ", leap.offset, ", past any that were given before."));
  if (leap.is_clock_behind) {
    console::remark(
        "pssp-broker: warning: the clock is behind the file's audit trail, so that leap is a fixed "
        "2^40, and a number given after an earlier restore may be given again");
  }
}

// Another file gets no lock file beside it. SQLite's own lock still keeps these commands from a broker's.
struct ChosenSource {
  ChosenSource(const std::string& config_path, const std::string& file) {
    if (config_path.empty() && file.empty()) throw Failure("name the database with --config or --file");
    const std::string path = file.empty() ? load_for_database(config_path).storage.sqlite_path : file;
    if (file.empty()) lock = store::Lock::of_existing(path);
    source.emplace(path);
  }

  std::optional<store::Lock> lock;
  std::optional<recovery::Source> source;
};

}  // namespace

int backup(const std::string& config_path, const std::string& output) {
  const config::Storage storage = load_for_database(config_path).storage;
  if (output.empty() && storage.backup_directory.empty())
    throw Failure("name the backup with --output, or set storage.backup_directory");
  const std::string path =
      output.empty() ? concat(storage.backup_directory, '/', recovery::backup_name_for(Now::read())) : output;
  const store::Lock lock = store::Lock::of_existing(storage.sqlite_path);
  const bool is_whole = recovery::back_up_offline(storage.sqlite_path, path);
  console::print(concat("Wrote ", printable(path), '.'));
  if (!is_whole) console::remark("pssp-broker: it lacks messages that are damaged: run pssp-broker verify");
  return is_whole ? 0 : 1;
}

int verify(const std::string& config_path, const std::string& file) {
  ChosenSource chosen(config_path, file);
  if (verify_and_report(*chosen.source)) return 0;
  console::remark("pssp-broker salvage copies what is sound to a new file.");
  return 1;
}

void salvage(const std::string& config_path, const std::string& file, const std::string& output) {
  ChosenSource chosen(config_path, file);
  const recovery::Rebuilt result = recovery::salvage(*chosen.source, output, audit_actor());
  print_findings("damaged", result.damage);
  print_findings("lost", result.lost);
  console::print(concat("Wrote ", printable(output), " with ", result.messages, " messages",
                        result.lost.count() == 0 ? "; no loss was found." : "."));
  print_leap(result.leap);
  console::remark("pssp-broker restore --from puts it in the database's place.");
}

void restore(const std::string& config_path, const std::string& from) {
  const std::string path = load_for_database(config_path).storage.sqlite_path;
  const store::Lock lock(path);
  std::optional<recovery::Source> backup(from);
  if (!verify_and_report(*backup)) {
    throw Failure("nothing was restored: choose another backup, or salvage this one with --file");
  }
  recovery::Restore restore(*backup, path, audit_actor());
  backup.reset();
  const std::string kept_path = restore.finish();
  console::print(concat("Restored ", printable(path), '.'));
  if (!kept_path.empty()) console::print("The database before it is now " + printable(kept_path));
  print_leap(restore.leap());
  if (restore.repeated_erasures() > 0)
    console::print(
        concat("Erasures since that file was written, and now repeated: ", restore.repeated_erasures()));
  if (!restore.knows_all_erasures()) {
    console::remark(
        "pssp-broker: warning: the erasures of the database that was replaced cannot all be read. Order "
        "again "
        "those that were made since that file was written.");
  }
  console::remark(
      "pssp-broker: warning: deletions and rotations made since that file was written are undone. Deleted "
      "principals, old passwords and revoked push leases work again: repeat those changes before serving.");
}

}  // namespace pssp::commands
