unit_tests += {
  'io': {
    'sources': files('event_loop_test.cpp', 'pipe_test.cpp', 'timer_queue_test.cpp'),
    'dependencies': [io_dep],
    'suite': 'threads',
  },
}
