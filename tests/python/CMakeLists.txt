add_python_suites(python)
set_tests_properties(python/test_on_cuda PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in")
