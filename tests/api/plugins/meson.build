# The tests build these apart, as an author would. This gives them the project's warnings, and to clang-tidy.
static_library('test_plugins', 'gate.c', 'prefer.c', 'script.c', include_directories: include_directories('../../../api'))
