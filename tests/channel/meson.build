unit_tests += {'channel': {'sources': files('pipe_test.cpp'), 'dependencies': [channel_dep], 'suite': 'threads'}}
