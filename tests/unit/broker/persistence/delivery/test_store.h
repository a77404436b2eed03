#pragma once

#include <string>
#include <vector>

#include "broker/persistence/store/store.h"
#include "common/base/file.h"
#include "common/wire/frame.h"
#include "unit/broker/persistence/store/waiting.h"
#include "unit/support/files.h"

namespace pssp::test {

// A real store in a temporary directory. The tests of delivery fill it through this alone.
struct TestStore {
  // Commits one message on each of `topics`, all in one commit.
  std::vector<store::Posting> append(const std::vector<std::string>& topics, std::string_view payload) {
    return commit_and_wait(store, 1, 0,
                           [&](store::Append& append) {
                             for (const std::string& topic : topics) {
                               ByteBuffer content;
                               wire::append_content(content, topic, {}, payload);
                               append.add(append.own_topic(topic), content.view(), false, 0);
                             }
                           })
        .value();
  }

  static std::string initialized(const std::string& path) {
    write_private_file(path, "");
    store::Store::initialize(path, {});
    return path;
  }

  TemporaryDirectory directory;
  // The cache is small, so that a few large messages have to be read from the disk.
  store::Store store{initialized(directory.file("pssp.db")), {.row_cache_bytes = 2 * kMiB}};
};

}  // namespace pssp::test
