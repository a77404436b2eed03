unit_tests += {'brokercli': {'sources': files('machine_test.cpp'), 'dependencies': [brokercli_dep]}}
