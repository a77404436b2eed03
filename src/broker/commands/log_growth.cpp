#include "broker/commands/log_growth.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <vector>

#include "broker/persistence/store/row.h"

namespace pssp::commands {
namespace {

using store::RowHeader;

constexpr uint64_t kDayMicroseconds = 86'400'000'000;
// The first moments of a new log say little about its days.
constexpr uint64_t kShortestSpanMicroseconds = 60'000'000;
// Above any file of the log, even one with the largest message.
constexpr size_t kMaxLogFileBytes = 256 * kMiB;

struct LogFile {
  std::filesystem::path path;
  RowHeader first;
  uint64_t bytes;
};

// It is shorter if the file is, or if a running broker has removed it.
std::string read_start_of(const std::filesystem::path& path, size_t bytes) {
  std::string contents(bytes, '\0');
  std::ifstream file(path, std::ios::binary);
  contents.resize(file.read(contents.data(), std::ssize(contents)).gcount());
  return contents;
}

// The tail's file is made at its full size, and may hold rows from an earlier use.
uint64_t bytes_written_to(const LogFile& tail) {
  const std::string contents = read_start_of(tail.path, std::min<uint64_t>(tail.bytes, kMaxLogFileBytes));
  size_t end = 0;
  for (size_t at = 0; at < contents.size(); at = store::find_row_start(contents, end)) {
    const std::optional<RowHeader> header = RowHeader::read(std::string_view(contents).substr(at));
    if (!header || header->segment != tail.first.segment) break;
    end = at + header->bytes;
  }
  return end;
}

}  // namespace

std::optional<LogGrowth> measure_log_growth(const std::string& folder, uint64_t now_unix_us) {
  std::vector<LogFile> files;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const uint64_t bytes = entry.file_size(error);
    const std::optional<RowHeader> first = RowHeader::read(read_start_of(entry, RowHeader::kBytes));
    if (!error && first && !first->is_trailer()) files.push_back({entry, *first, bytes});
  }
  if (files.empty()) return std::nullopt;
  std::ranges::sort(files, std::greater(), [](const LogFile& file) { return file.first.first_offset; });

  uint64_t bytes = bytes_written_to(files.front());
  uint64_t since_unix_us = files.front().first.stored_unix_us;
  for (size_t i = 1; i < files.size() && since_unix_us + kDayMicroseconds > now_unix_us; ++i) {
    bytes += files[i].bytes;
    since_unix_us = files[i].first.stored_unix_us;
  }
  const uint64_t span_us =
      std::max(now_unix_us - std::min(now_unix_us, since_unix_us), kShortestSpanMicroseconds);
  return LogGrowth{static_cast<double>(bytes) * kDayMicroseconds / static_cast<double>(span_us),
                   std::chrono::seconds(span_us / 1'000'000)};
}

}  // namespace pssp::commands
