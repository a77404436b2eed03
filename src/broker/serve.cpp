#include "broker/serve.h"

#include <future>
#include <thread>

#include "broker/config/load.h"
#include "broker/control/controller.h"
#include "broker/control/listening.h"
#include "broker/network/core.h"
#include "broker/persistence/thread.h"
#include "broker/threads.h"
#include "common/base/log_writer.h"
#include "common/base/text.h"

namespace pssp::broker {
namespace {

io::Backend choose_backend(config::IoBackend wanted) {
  if (wanted == config::IoBackend::epoll) return io::Backend::epoll;
  const std::optional<std::string> problem = io::why_io_uring_is_unusable();
  if (!problem) return io::Backend::io_uring;
  if (wanted == config::IoBackend::io_uring) {
    throw Failure(concat(R"(runtime.io is "io_uring" ("auto" would fall back to epoll), but )", *problem));
  }
  log::warning("io_uring is unusable, so falling back to epoll", {{"cause", *problem}});
  return io::Backend::epoll;
}

// Starts threads so that either all of them run or none does: each is placed and set up, and then waits for
// release(). If the crew is destroyed first, they return without running. It joins them in either case.
class Crew {
 public:
  ~Crew() {
    if (!released_) verdict_.set_value(false);
  }

  // The thread calls `set_up`, and later the function which that returns. Rethrows a failure of the first.
  void add(const Placement& placement, const std::function<std::function<void()>()>& set_up) {
    std::promise<void> prepared;
    std::future<void> preparation = prepared.get_future();
    threads_.emplace_back([&, prepared = std::move(prepared), may_run = may_run_]() mutable {
      std::function<void()> body;
      try {
        placement.apply();
        body = set_up();
      } catch (...) {
        return prepared.set_exception(std::current_exception());
      }
      prepared.set_value();
      if (may_run.get()) body();
    });
    preparation.get();
  }

  void release() {
    released_ = true;
    verdict_.set_value(true);
  }

 private:
  std::promise<bool> verdict_;
  std::shared_future<bool> may_run_ = verdict_.get_future();
  bool released_ = false;
  std::vector<std::jthread> threads_;
};

// Everything that the threads share, in the order in which it must be made.
class Broker {
 public:
  Broker(std::string config_path, config::Config config, const control::Signals& signals)
      : config_path_(std::move(config_path)),
        signals_(signals),
        settings_(std::move(config)),
        placements_(settings_.config->runtime),
        loop_options_{choose_backend(settings_.config->runtime.io), settings_.config->runtime.busy_poll},
        core_links_(placements_.network_threads(), control_doorbell_,
                    settings_.config->limits.memory_budget_bytes),
        storage_links_(control_doorbell_, core_links_.doorbells()),
        hashes_(placements_.hash_workers(), control_doorbell_) {}

  // False if storage failed.
  bool run() {
    // The lock comes before the ports, so that a second broker is told what is really in its way.
    persistence::Thread storage(settings_.config, storage_links_, core_links_.budget(),
                                loop_options_.backend == io::Backend::io_uring);
    bool storage_survived = false;
    {
      Crew crew;
      crew.add(placements_.persistence(), [&] { return [&] { storage_survived = storage.run(); }; });
      add_cores(crew);
      add_hash_workers(crew, control::HashPool::Weight::light, "hash");
      add_hash_workers(crew, control::HashPool::Weight::heavy, "heavy");
      crew.add(placements_.control(), [this] { return set_up_control(); });
      announce_ready();
      crew.release();
    }
    return storage_survived;
  }

 private:
  void add_cores(Crew& crew) {
    for (size_t index = 0; index < core_links_.size(); ++index) {
      crew.add(placements_.core(index), [this, index] {
        auto core =
            std::make_shared<network::Core>(index, loop_options_, core_links_, *storage_links_.cores[index]);
        return [core] { core->run(); };
      });
    }
  }

  void add_hash_workers(Crew& crew, control::HashPool::Weight weight, std::string_view kind) {
    size_t index = 0;
    for (control::HashWorker* worker : hashes_.workers(weight)) {
      crew.add(placements_.hash_worker(kind, index++), [worker] { return [worker] { worker->run(); }; });
    }
  }

  std::function<void()> set_up_control() {
    const control::Links links{control_doorbell_, core_links_, storage_links_, hashes_};
    auto controller = std::make_shared<control::Controller>(config_path_, settings_, loop_options_.backend,
                                                            links, signals_);
    return [this, controller] {
      controller->run();
      hashes_.stop();
    };
  }

  // Scripts wait for this line, so it is written whatever the level.
  void announce_ready() const {
    const config::Config& config = *settings_.config;
    log::configure(std::min(config.log_level, log::Level::info), config.log_format);
    log::info("ready", {{"version", PSSP_VERSION},
                        {"io", io::to_string(loop_options_.backend)},
                        {"cores", core_links_.size()}});
    log::configure(config.log_level, config.log_format);
  }

  const std::string config_path_;
  const control::Signals& signals_;
  const control::Settings settings_;
  const Placements placements_;
  const io::LoopOptions loop_options_;
  io::Doorbell control_doorbell_;
  messages::CoreLinks core_links_;
  messages::StorageLinks storage_links_;
  control::HashPool hashes_;
};

}  // namespace

int serve(const std::string& config_path) {
  const control::Signals signals;
  const log::BackgroundWriter log_writer;
  config::Loaded loaded = config::load(config_path);
  log::configure(loaded.config.log_level, loaded.config.log_format);
  for (const std::string& warning : loaded.warnings) log::warning(warning);
  control::raise_descriptor_limit();
  if (!Broker(config_path, std::move(loaded.config), signals).run()) return 1;
  log::info("stopped");
  return 0;
}

}  // namespace pssp::broker
