unit_tests += {'wire': {'sources': files('frame_test.cpp', 'topic_test.cpp'), 'dependencies': [wire_dep]}}
