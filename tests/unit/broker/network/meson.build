unit_tests += {
  'network': {'sources': files('router_test.cpp', 'session_test.cpp'), 'dependencies': [network_dep]},
  'network_threads': {'sources': files('threads_test.cpp'), 'dependencies': [network_dep], 'suite': 'threads'},
}
