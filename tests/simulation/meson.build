unit_tests += {
  'simulation': {
    'sources': files('faulty_disk.cpp', 'model.cpp', 'simulation.cpp', 'simulation_test.cpp'),
    'dependencies': [persistence_dep],
  },
}
