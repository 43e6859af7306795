bare_backend = files('bare_backend.c')
# Name, source, arguments and suite.
foreach entry : [
    ['agreement', 'test_suite.c', [], 'threaded'],
    ['backend', 'test_suite.c', ['backend'], 'sampler'],
    ['reference', 'test_suite.c', ['reference'], 'sampler'],
    ['chance', 'test_suite.c', ['chance'], 'full'],
    ['paths', 'test_paths.c', [], 'threaded'],
    ['paths_long', 'test_paths.c', ['20'], 'full'],
  ]
  cuda_tests += [{'name': 'sampler_' + entry[0], 'sources': files(entry[1]) + bare_backend, 'args': entry[2],
    'suite': entry[3], 'dependencies': sampler_suite, 'on_gpu': true, 'timeout': 600}]
endforeach
cuda_tests += [{'name': 'sampler_device', 'sources': files('test_device.c') + bare_backend, 'dependencies': sampler_suite}]
