network_deps = [messages_dep, crypto_dep, io_dep, routing_dep]
network_lib = static_library(
  'network',
  files(
    'connection.cpp',
    'core.cpp',
    'input_buffer.cpp',
    'memory_guard.cpp',
    'mesh_port.cpp',
    'publish_queue.cpp',
    'publisher.cpp',
    'reactor.cpp',
    'refusals.cpp',
    'route.cpp',
    'router.cpp',
    'send_queue.cpp',
    'session.cpp',
    'storage_feed.cpp',
    'tenants.cpp',
    'throttle.cpp',
    'uploads.cpp',
    'pssp/answers.cpp',
    'pssp/session.cpp',
    'pssp/subscriptions.cpp',
  ),
  dependencies: network_deps,
  # Otherwise g++ inlines no function of a position-independent library into another.
  cpp_args: '-fno-semantic-interposition',
)
network_dep = declare_dependency(link_with: network_lib, dependencies: network_deps)
