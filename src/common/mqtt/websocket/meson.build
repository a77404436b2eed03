mqtt_websocket_deps = [abseil_dep, crypto_dep, http_parser_dep, wslay_dep]
mqtt_websocket_lib = static_library(
  'mqtt_websocket',
  files('frames.cpp', 'upgrade.cpp'),
  dependencies: mqtt_websocket_deps,
)
mqtt_websocket_dep = declare_dependency(link_with: mqtt_websocket_lib, dependencies: mqtt_websocket_deps)
