# Suites: `threaded` tests also run under ThreadSanitizer, and `full` tests only under scripts/test --full.
test_support = declare_dependency(include_directories: [includes, include_directories('.')], dependencies: [cmocka, base])

subdir('unit/base')
subdir('unit/text')
subdir('unit/grammar')
subdir('unit/model')
subdir('unit/sampling')
subdir('unit/engine')
subdir('unit/server')
subdir('kernels/forward')
subdir('kernels/sampler')
subdir('sim')
subdir('cuda')
