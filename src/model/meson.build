# Each has a file of its name in families/.
families = [
  'deepseek_v3', 'gemma2', 'gemma3_text', 'gemma4_text', 'glm4_moe', 'glm4_moe_lite', 'gpt2', 'gpt_oss', 'granite',
  'granitemoe', 'granitemoehybrid', 'lfm2', 'llama', 'ministral3', 'mistral', 'mixtral', 'nemotron_h', 'olmo3', 'phi3',
  'qwen2', 'qwen3', 'qwen3_5_moe_text', 'qwen3_5_text', 'qwen3_moe', 'qwen3_next', 'smollm3',
]

family_sources = files('families/family.c')
family_list = ''
foreach name : families
  family_sources += files('families' / name + '.c')
  family_list += 'FAMILY(@0@)'.format(name)
endforeach

model_needs = [base, program, weights, xxhash, gnutls, pcre2]
model = declare_dependency(
  link_with: static_library('model', 'config.c', 'model.c',
    'adapter/adapter.c', 'adapter/settings.c', 'adapter/targets.c',
    'build/attention.c', 'build/builder.c', 'build/emit.c', 'build/feed_forward.c', 'build/recurrent.c',
    'gguf/architectures.c', 'gguf/metadata.c', 'gguf/rope.c', 'gguf/sources.c',
    'spec/keys.c', 'spec/quantization.c', 'spec/readers.c', 'spec/rope.c', 'spec/spec.c',
    family_sources, c_args: '-DFAMILIES=' + family_list, dependencies: model_needs),
  dependencies: model_needs,
)
