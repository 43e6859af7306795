model_needs = [base, xxhash, gnutls, curl]
model = declare_dependency(
  link_with: static_library('model',
    'checkpoint.c', 'config.c', 'families.c', 'forward.c', 'load.c', 'rope.c', 'safetensors.c',
    'hub.c', 'hub_cache.c', 'hub_client.c', 'hub_download.c',
    dependencies: model_needs),
  dependencies: model_needs,
)
