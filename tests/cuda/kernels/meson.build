foreach name, source : forward_tests
  cuda_tests += [{'name': name, 'sources': [source, files('targets.c')], 'dependencies': forward_support,
    'on_gpu': true, 'timeout': 300}]
endforeach
