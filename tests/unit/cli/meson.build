unit_tests += {'cli': {'sources': files('formats_test.cpp'), 'dependencies': [cli_dep]}}
