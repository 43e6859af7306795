# An emulated row costs 3 times as much under ASan and 30 times under TSan, so they get less of the shared suite.
shared_tests = ['test_stored_vectors']
if not get_option('b_sanitize').contains('thread')
  shared_tests += ['test_mixed_batches_equal_plain_c', 'test_scoring_*', 'test_order_*', 'test_boundaries_*',
    'test_weightless_*', 'test_the_widest_*']
endif
if get_option('b_sanitize') == 'none'
  shared_tests += ['test_mixed_batches', 'test_every_k']
endif

foreach entry : [
    {'name': 'sampler_suite', 'source': 'test_suite.c', 'args': shared_tests},
    {'name': 'sampler_suite_whole', 'source': 'test_suite.c', 'suite': 'full', 'on_gpu': true},
    {'name': 'sampler_paths', 'source': 'test_paths.c', 'on_gpu': true},
    {'name': 'sampler_paths_long', 'source': 'test_paths.c', 'args': ['20'], 'suite': 'full'},
    {'name': 'sampler_device', 'source': 'test_device.c'},
  ]
  cuda_tests += [
    entry + {'sources': files(entry['source'], 'bare_backend.c'), 'dependencies': sampler_suite, 'timeout': 600}]
endforeach
