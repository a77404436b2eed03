control_deps = [
  config_dep,
  core_dep,
  crypto_dep,
  io_dep,
  management_dep,
  cpp.find_library('http_parser', has_headers: 'http_parser.h'),
]
control_lib = static_library(
  'control',
  files(
    'controller.cpp',
    'data_listeners.cpp',
    'endings.cpp',
    'hash_pool.cpp',
    'inspection.cpp',
    'listening.cpp',
    'login.cpp',
    'management_listener.cpp',
    'management_peer.cpp',
    'metrics.cpp',
    'metrics_listener.cpp',
    'peer.cpp',
    'reloader.cpp',
    'request_queue.cpp',
    'service_manager.cpp',
    'sessions.cpp',
    'settings.cpp',
    'signals.cpp',
    'storage_client.cpp',
  ),
  dependencies: control_deps,
)
control_dep = declare_dependency(link_with: control_lib, dependencies: control_deps)
