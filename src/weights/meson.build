weights_needs = [base, program, threads, xxhash]
gguf_sources = files('gguf/blocks.c', 'gguf/files.c', 'gguf/header.c', 'gguf/layouts.c', 'gguf/open.c')
has_dispatch = (cc.has_header('xxh_x86dispatch.h', dependencies: xxhash)
  and cc.has_function('XXH3_64bits_withSeed_dispatch', dependencies: xxhash))
weights = declare_dependency(
  link_with: static_library('weights', 'checkpoint.c', 'safetensors.c', 'saves.c', 'skipped.c', 'slice.c', 'tensor.c',
    'watched_file.c', 'quantized/module.c', 'quantized/reader.c', 'quantized/unpack.c', gguf_sources,
    c_args: has_dispatch ? ['-DHAVE_XXH_DISPATCH'] : [], dependencies: weights_needs),
  dependencies: weights_needs,
)
