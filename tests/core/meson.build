unit_tests += {
  'core': {'sources': files('router_test.cpp', 'session_test.cpp'), 'dependencies': [core_dep]},
  'core_threads': {'sources': files('threads_test.cpp'), 'dependencies': [core_dep], 'suite': 'threads'},
}
