unit_tests += {
  'network': {
    'sources': files(
      'fairness_test.cpp',
      'memory_test.cpp',
      'mqtt_test.cpp',
      'router_test.cpp',
      'session_test.cpp',
      'waiting_test.cpp',
      'work_test.cpp',
    ),
    'dependencies': [network_dep],
  },
  'network_threads': {'sources': files('threads_test.cpp'), 'dependencies': [network_dep], 'suite': 'threads'},
}
