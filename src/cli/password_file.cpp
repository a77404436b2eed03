#include "cli/password_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/spreadsheet.h"
#include "common/base/bytes.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

constexpr size_t kMaxPasswordFileBytes = 256 * kMiB;
constexpr std::string_view kPasswordHeadings = "client_id,username,password\n";
constexpr std::string_view kPasswordLineStart = R"({"clientId":)";

// Calls visit(line) for each line that has its newline.
template <typename Visitor>
void for_each_whole_line(std::string_view text, Visitor visit) {
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    visit(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
}

}  // namespace

PasswordFile::PasswordFile(std::string path)
    : path_(std::move(path)), doubts_path_(path_ + ".pending"), is_json_(path_.ends_with(".jsonl")) {
  open_privately();
  std::string text = read_file(path_, kMaxPasswordFileBytes);
  // Only an interrupted append leaves half a line, and then its principal is still in doubt.
  const size_t file_bytes = text.size();
  if (path_exists(doubts_path_)) text.resize(text.rfind('\n') + 1);
  read_saved(text);
  if (text.size() < file_bytes && ftruncate(file_.get(), static_cast<off_t>(text.size())) != 0)
    throw_system_failure(concat("cannot write to ", printable(path_)));
  if (text.empty() && !is_json_) write_synced(kPasswordHeadings);
  sync_parent_directory(path_);
  read_doubts();
}

void PasswordFile::open_privately() {
  const std::string action = concat("cannot write passwords to ", printable(path_));
  file_.reset(open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  struct stat status{};
  if (!file_ || fstat(file_.get(), &status) != 0) throw_system_failure(action);
  if (!S_ISREG(status.st_mode)) throw Failure(action + ": it is not a regular file");
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    throw Failure(action + ": others have access to it; name a new file, or run chmod 600 on it");
  if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0) throw Failure(action + ": another import is using it");
}

void PasswordFile::read_saved(std::string_view text) {
  if (text.empty()) return;
  const Failure foreign(concat(printable(path_), " is not as an import left it; name a new file"));
  if (!text.starts_with(is_json_ ? kPasswordLineStart : kPasswordHeadings) || !text.ends_with('\n'))
    throw Failure(foreign);
  if (!is_json_) {
    const Sheet sheet = parse_csv(text.substr(kPasswordHeadings.size()), ',', SIZE_MAX);
    if (!sheet.problem.empty()) throw Failure(foreign);
    for (const Sheet::Row& row : sheet.rows) saved_.insert(row.cells.front());
    return;
  }
  try {
    for_each_whole_line(text, [&](std::string_view line) {
      const json::Object entry = json::parse_object(line);
      if (!entry.has("password")) throw Failure(foreign);
      saved_.insert(entry.string("clientId"));
    });
  } catch (const json::Error&) {
    throw Failure(foreign);
  }
}

void PasswordFile::read_doubts() {
  if (!path_exists(doubts_path_)) return;
  for_each_whole_line(read_file(doubts_path_, kMaxPasswordFileBytes), [&](std::string_view line) {
    if (!has(std::string(line))) in_doubt_.emplace(line);
  });
}

void PasswordFile::save_doubts() const {
  std::string text;
  for (const std::string& client_id : in_doubt_) text += client_id + '\n';
  if (!text.empty()) {
    write_private_file(doubts_path_, text, IfExists::replace);
  } else if (unlink(doubts_path_.c_str()) != 0 && errno != ENOENT) {
    throw_system_failure(concat("cannot remove ", printable(doubts_path_)));
  }
}

void PasswordFile::append(std::span<const ProvisionResult> results) {
  std::string text;
  for (const ProvisionResult& result : results) {
    text += is_json_ ? json::Object{{"clientId", result.client_id},
                                    {"username", result.username},
                                    {"password", result.password}}
                           .dump()
                     : concat(text_cell(result.client_id), ',', text_cell(result.username), ',',
                              text_cell(result.password));
    text += '\n';
  }
  write_synced(text);
  for (const ProvisionResult& result : results) {
    saved_.insert(result.client_id);
    in_doubt_.erase(result.client_id);
  }
}

void PasswordFile::write_synced(std::string_view text) const {
  write_all(file_.get(), text, path_);
  if (fdatasync(file_.get()) != 0) throw_system_failure(concat("cannot sync ", printable(path_)));
}

}  // namespace pssp::cli
