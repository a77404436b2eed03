unit_tests += {'commands': {'sources': files('machine_test.cpp'), 'dependencies': [commands_dep]}}
