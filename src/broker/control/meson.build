subdir('management')

control_deps = [
  abseil_dep,
  config_dep,
  crypto_dep,
  io_dep,
  management_dep,
  messages_dep,
  mqtt_dep,
  mqtt_websocket_dep,
  http_parser_dep,
]
control_lib = static_library(
  'control',
  files(
    'address_counts.cpp',
    'allowances.cpp',
    'controller.cpp',
    'core_client.cpp',
    'deadlines.cpp',
    'endings.cpp',
    'hash_pool.cpp',
    'listening.cpp',
    'peer.cpp',
    'reloader.cpp',
    'service_manager.cpp',
    'settings.cpp',
    'signals.cpp',
    'storage_client.cpp',
    'login/data_listeners.cpp',
    'login/login.cpp',
    'login/mqtt_dialogue.cpp',
    'login/pssp_dialogue.cpp',
    'management/inspection.cpp',
    'management/management_listener.cpp',
    'management/management_peer.cpp',
    'management/request_queue.cpp',
    'metrics/metrics.cpp',
    'metrics/metrics_listener.cpp',
  ),
  dependencies: control_deps,
)
control_dep = declare_dependency(link_with: control_lib, dependencies: control_deps)
