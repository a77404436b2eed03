unit_tests += {
  'simulation': {
    'sources': files(
      'backlog_test.cpp',
      'broker.cpp',
      'faulty_disk.cpp',
      'faulty_folder.cpp',
      'fleet_test.cpp',
      'model.cpp',
      'simulation.cpp',
      'simulation_test.cpp',
      'steward.cpp',
    ),
    'dependencies': [persistence_dep],
  },
}
