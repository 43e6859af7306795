cuda_tests += [
    {'name' : 'twins', 'cu_sources' : files('test_twins.cu'), 'on_gpu' : true},
    {'name' : 'emulator', 'cu_sources' : files('test_emulator.cu')},
    {'name' : 'doubles', 'cu_sources' : files('test_doubles.cu')},
]
