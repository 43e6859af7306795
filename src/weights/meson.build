weights_needs = [base, threads, xxhash]
weights = declare_dependency(
  link_with: static_library('weights', 'checkpoint.c', 'safetensors.c', 'saves.c', 'skipped.c', 'tensor.c',
    'watched_file.c', dependencies: weights_needs),
  dependencies: weights_needs,
)
