unit_tests += {'cli': {'sources': files('fleet_file_test.cpp', 'formats_test.cpp'), 'dependencies': [cli_dep]}}
