unit_tests += {
  'simulation': {
    'sources': files(
      'backlog_test.cpp',
      'broker.cpp',
      'faulty_disk.cpp',
      'faulty_folder.cpp',
      'fleet_test.cpp',
      'model.cpp',
      'mqtt_client.cpp',
      'mqtt_test.cpp',
      'simulation.cpp',
      'simulation_test.cpp',
      'steward.cpp',
    ),
    'dependencies': [persistence_dep],
  },
}
