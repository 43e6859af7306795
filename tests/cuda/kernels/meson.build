on_the_seam = {'dependencies': forward_support, 'timeout': 300}
targets = files('targets.c')

cuda_tests += [
  on_the_seam + {'name': 'ops', 'sources': [forward_tests['ops'], targets], 'on_gpu': true},
  on_the_seam + {'name': 'invariance', 'sources': [forward_tests['invariance'], targets], 'on_gpu': true,
    'suite': get_option('b_sanitize') == 'none' ? 'threaded' : 'full'},
  on_the_seam + {'name': 'shapes', 'sources': [files('shapes_test.c'), targets], 'on_gpu': true},
  on_the_seam + {'name': 'backend', 'sources': files('backend_test.c')},
  on_the_seam + {'name': 'shapes_slow', 'sources': [files('shapes_test.c'), targets], 'on_gpu': true,
    'args': 'slow', 'suite': 'full'},
  on_the_seam + {'name': 'backend_slow', 'sources': files('backend_test.c'), 'args': 'slow', 'suite': 'full'},
]
