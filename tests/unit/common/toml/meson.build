unit_tests += {'toml': {'sources': files('table_test.cpp'), 'dependencies': [toml_dep]}}
