unit_tests += {
  'delivery': {
    'sources': files('fleet_test.cpp', 'suspects_test.cpp', 'topic_owners_test.cpp'),
    'dependencies': [delivery_dep],
  },
}
