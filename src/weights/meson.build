weights = declare_dependency(
  link_with: static_library('weights', 'checkpoint.c', 'safetensors.c', 'skipped.c', dependencies: base),
  dependencies: base,
)
