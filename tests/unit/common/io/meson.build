unit_tests += {
  'io': {'sources': files('event_loop_test.cpp', 'pipe_test.cpp'), 'dependencies': [io_dep], 'suite': 'threads'},
}
