// Many connections that do little. The devices file has one line for each: the client ID, a space, the
// password.

#include "bench/load/devices.h"

#include <future>

#include "bench/load/commands.h"
#include "bench/load/fleet.h"
#include "common/base/text.h"
#include "pssp/management.h"

namespace pssp::bench {
namespace {

constexpr size_t kMaxDevicesFileBytes = 256 * kMiB;
// Requests that wait at the same time can share a sync.
constexpr size_t kProvisioners = 8;

class Indifferent final : public Observer {
  void on_message(Client& /*subscriber*/, std::string_view /*payload*/) override {}
  void on_confirmed(uint64_t /*publishes*/) override {}
};

std::string device_name(const Options& options, size_t index) {
  return concat(options.prefix, "-device-", index);
}

// Returns the devices' lines.
std::string provision_range(const Options& options, size_t first, size_t end) {
  ManagementClient management(ManagementOptions::from_environment());
  std::string lines;
  for (size_t index = first; index < end; ++index) {
    const std::string name = device_name(options, index);
    const std::string topic = concat(options.prefix, '/', name);
    const ProvisionResult device =
        management.provision({.client_id = name,
                              .kind = "device",
                              .publish_topics = {topic + "/up", concat(options.prefix, '/', index)},
                              .subscribe_topics = {topic}});
    lines += concat(name, ' ', device.password, '\n');
  }
  return lines;
}

}  // namespace

std::vector<Credentials> read_devices(const Options& options, size_t count) {
  if (options.devices_file.empty()) return {};
  const std::string text = read_file(options.devices_file, kMaxDevicesFileBytes);
  std::vector<Credentials> devices;
  for (size_t start = 0; devices.size() < count;) {
    const size_t space = text.find(' ', start);
    const size_t end = std::min(text.find('\n', start), text.size());
    if (space >= end) {
      throw Failure(concat(printable(options.devices_file), " has only ", devices.size(), " devices; write ",
                           count, " with pssp-bench provision"));
    }
    devices.push_back(
        {text.substr(start, space - start), std::string(trim(text.substr(space, end - space)))});
    start = end + 1;
  }
  return devices;
}

json::Object run_provision(const Options& options) {
  const Instant start = Clock::now();
  std::vector<std::future<std::string>> parts;
  parts.reserve(kProvisioners);
  for (size_t part = 0; part < kProvisioners; ++part) {
    parts.push_back(std::async(std::launch::async, provision_range, std::cref(options),
                               options.count * part / kProvisioners,
                               options.count * (part + 1) / kProvisioners));
  }
  std::string lines;
  for (std::future<std::string>& part : parts) lines += part.get();
  write_private_file(options.devices_file, lines, IfExists::replace);
  return {{"devices", options.count}, {"seconds", in_seconds(Clock::now() - start)}};
}

json::Object run_connections(const Options& options) {
  const std::vector<Credentials> devices = read_devices(options, options.count);
  const bool shares_principal = options.protocol == Protocol::pssp && devices.empty();
  Indifferent observer;
  Fleet fleet(options, observer);

  const Usage before = fleet.usage();
  for (size_t index = 0; index < options.count; ++index) {
    const std::string name = device_name(options, index);
    fleet.add({.name = name,
               .subscribes = options.subscribers > 0,
               .leaf = shares_principal ? "" : name,
               .resumes = !devices.empty(),
               .credentials = devices.empty() ? nullptr : &devices[index]});
  }
  fleet.await_ready();
  const Usage connected = fleet.usage();

  const auto idle_for = [&](Duration duration) {
    for (const Instant end = Clock::now() + duration; fleet.now() < end;) fleet.turn(end);
    return fleet.usage();
  };
  const Usage settled = idle_for(options.warm_up);
  const Usage after = idle_for(options.measured);
  fleet.leave();

  json::Object report{{"connections", options.count},
                      {"secondsToConnect", in_seconds(connected.at - before.at)}};
  report_usage(settled, after, report);
  if (options.server_pid == 0) return report;
  const auto count = static_cast<int64_t>(options.count);
  return report.set("serverSecondsToConnect", in_seconds(connected.server_cpu - before.server_cpu))
      .set("serverBytesPerConnection", (after.server_resident_bytes - before.server_resident_bytes) / count);
}

}  // namespace pssp::bench
