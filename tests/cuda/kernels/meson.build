on_the_seam = {'dependencies': forward_support, 'timeout': 300}
targets = files('targets.c')
shapes_test = [files('shapes_test.c'), targets]
backend_test = files('backend_test.c')

# Under sanitizers the emulator is slow. There, `shapes` and `matmuls` reach every kernel, and the rest can wait.
only_in_full = ['threaded', 'full']
unless_sanitized = get_option('b_sanitize') == 'none' ? 'threaded' : only_in_full
unless_tsan = get_option('b_sanitize') == 'thread' ? only_in_full : 'threaded'

cuda_tests += [
  on_the_seam + {'name': 'ops', 'sources': [forward_tests['ops'], targets], 'on_gpu': true, 'suite': unless_tsan},
  on_the_seam + {'name': 'layers', 'sources': [forward_tests['layers'], targets], 'on_gpu': true,
    'suite': unless_tsan},
  on_the_seam + {'name': 'adapters', 'sources': [forward_tests['adapters'], targets], 'on_gpu': true,
    'suite': unless_tsan},
  on_the_seam + {'name': 'devices', 'sources': files('devices_test.c'), 'suite': unless_sanitized},
  on_the_seam + {'name': 'bits', 'sources': files('bits_test.c'), 'dependencies': [forward_support, cpu_backend],
    'on_gpu': true, 'suite': unless_sanitized},
  on_the_seam + {'name': 'invariance', 'sources': [forward_tests['invariance'], targets], 'on_gpu': true,
    'suite': unless_sanitized},
  on_the_seam + {'name': 'shapes', 'sources': shapes_test, 'args': 'quick'},
  on_the_seam + {'name': 'all_shapes', 'sources': shapes_test, 'on_gpu': true, 'suite': 'full'},
  on_the_seam + {'name': 'matmuls', 'sources': backend_test, 'args': 'matmuls'},
  on_the_seam + {'name': 'backend', 'sources': backend_test, 'suite': 'host'},
]
