core_deps = [channel_dep, crypto_dep, io_dep, routing_dep]
core_lib = static_library(
  'core',
  files(
    'connection.cpp',
    'core.cpp',
    'mesh_port.cpp',
    'outbox.cpp',
    'publisher.cpp',
    'reactor.cpp',
    'router.cpp',
    'session.cpp',
    'storage_feed.cpp',
    'subscriptions.cpp',
  ),
  dependencies: core_deps,
)
core_dep = declare_dependency(link_with: core_lib, dependencies: core_deps)
