unit_tests += {
  'delivery': {
    'sources': files('fleet_test.cpp', 'suspects_test.cpp', 'topic_owners_test.cpp', 'window_map_test.cpp'),
    'dependencies': [delivery_dep],
  },
}
