#include "cli/job.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/message_output.h"
#include "common/base/failure.h"
#include "common/base/file.h"
#include "common/base/text.h"

namespace pssp::cli {
namespace {

// Unlike a pipe, a file in memory needs no thread to feed it, and lets the job seek or not read at all.
UniqueFd payload_file(std::string_view payload) {
  UniqueFd file(memfd_create("payload", MFD_CLOEXEC));
  if (!file) throw_system_failure("cannot create the job's input");
  write_all(file.get(), payload, "the job's input");
  lseek(file.get(), 0, SEEK_SET);
  return file;
}

std::vector<std::string> job_environment(const Message& message) {
  const std::vector<std::string> own{
      concat("PSSP_TOPIC=", message.topic),
      concat("PSSP_QOS=", message.qos),
      concat("PSSP_OFFSET=", message.offset),
      concat("PSSP_SEQUENCE=", message.sequence),
      concat("PSSP_ATTEMPT=", message.attempt),
      concat("PSSP_REDELIVERED=", message.redelivered ? 1 : 0),
      concat("PSSP_HEADERS=", headers_to_json(message.headers).dump()),
  };
  std::vector<std::string> environment = own;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view inherited = *entry;
    const std::string_view name = inherited.substr(0, inherited.find('=') + 1);
    const auto replaces_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::none_of(own.begin(), own.end(), replaces_it)) environment.emplace_back(inherited);
  }
  return environment;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::transform(strings.begin(), strings.end(), pointers.begin(),
                 [](std::string& text) { return text.data(); });
  return pointers;
}

pid_t spawn_shell(const std::string& command, int input, std::vector<std::string> environment) {
  std::vector<std::string> arguments{"sh", "-c", command};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  // This program ignores SIGPIPE, and the job's pipelines must not inherit that.
  sigset_t defaults;
  sigemptyset(&defaults);
  sigaddset(&defaults, SIGPIPE);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
  pid_t child = 0;
  const int error = posix_spawn(&child, "/bin/sh", &actions, &attributes, null_terminated(arguments).data(),
                                null_terminated(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_system_failure("cannot start /bin/sh", error);
  return child;
}

}  // namespace

void run_job(const std::string& command, const Message& message) {
  const pid_t child = spawn_shell(command, payload_file(message.payload).get(), job_environment(message));
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) throw_system_failure("cannot wait for the command");
  if (WIFSIGNALED(status)) throw Failure(concat("the command was ended by signal ", WTERMSIG(status)));
  if (WEXITSTATUS(status) != 0) throw Failure(concat("the command exited with status ", WEXITSTATUS(status)));
}

}  // namespace pssp::cli
