hub_needs = [base, model, weights, gnutls, curl]
hub = declare_dependency(
  link_with: static_library('hub', 'cache.c', 'certificates.c', 'client.c', 'download.c', 'gguf_choice.c', 'hub.c',
    'outline.c', dependencies: hub_needs),
  dependencies: hub_needs,
)
