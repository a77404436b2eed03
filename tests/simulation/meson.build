unit_tests += {
  'simulation': {
    'sources': files('backlog_test.cpp', 'faulty_disk.cpp', 'model.cpp', 'simulation.cpp', 'simulation_test.cpp'),
    'dependencies': [persistence_dep],
  },
}
