#include "broker/persistence/store/system_disk.h"

#include <doctest/doctest.h>

#include <filesystem>

#include "unit/support/files.h"

namespace pssp::store {
namespace {

struct Folder {
  static constexpr FileId kFiles = 100;

  Folder() {
    REQUIRE(disk.create_folder("stamp"));
    for (FileId file = 1; file <= kFiles; ++file) disk.create(file, 4 * kBlockBytes, expect_success);
    wait_until_idle();
  }

  static void expect_success(int error) { CHECK(error == 0); }

  void wait_until_idle() {
    while (!disk.is_idle()) disk.wait();
  }

  test::TemporaryDirectory directory;
  SystemDisk disk{directory.file("pssp.db"), {}};
};

auto open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

}  // namespace

TEST_CASE_FIXTURE(Folder, "files that wait to be removed are not open") {
  const auto before = open_descriptors();
  for (FileId file = 1; file <= kFiles; ++file) disk.remove(file);
  CHECK(open_descriptors() <= before + 1);

  std::optional<size_t> files_left;
  disk.when_freed([&] { files_left = disk.list()->files.size(); });
  wait_until_idle();
  CHECK(files_left == 0);
}

TEST_CASE_FIXTURE(Folder, "new files take turns with those that wait to be freed") {
  std::string order;
  for (FileId file = 1; file <= 5; ++file) disk.shrink(file, kBlockBytes, [&] { order += 's'; });
  for (FileId file = 1; file <= 2; ++file)
    disk.create(kFiles + file, kBlockBytes, [&](int) { order += 'c'; });
  wait_until_idle();
  CHECK(order == "scssscs");
  CHECK(disk.list()->files.at(5) == kBlockBytes);
}

TEST_CASE_FIXTURE(Folder, "a file is blank only if it has all its blocks and none was written") {
  const auto blocks = std::make_shared<Blocks>(kBlockBytes);
  std::fill_n(blocks->data(), blocks->size(), 'x');
  disk.write(2, 3 * kBlockBytes, blocks, expect_success);
  wait_until_idle();
  std::filesystem::resize_file(disk.folder() + '/' + log_file_name(3), kMiB);

  CHECK(disk.is_blank(1));
  CHECK(!disk.is_blank(2));
  CHECK(!disk.is_blank(3));
}

}  // namespace pssp::store
