unit_tests += {
  'mqtt': {
    'sources': files('packets_test.cpp', 'replies_test.cpp', 'websocket_test.cpp'),
    'dependencies': [mqtt_dep, mqtt_websocket_dep],
  },
}
