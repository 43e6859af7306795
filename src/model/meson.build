# Each has a file of its name in families/.
families = ['gpt2', 'granite', 'llama', 'mistral', 'qwen2', 'qwen3', 'smollm3']

family_sources = files('families/family.c')
family_list = ''
foreach name : families
  family_sources += files('families' / name + '.c')
  family_list += 'FAMILY(@0@)'.format(name)
endforeach

model_needs = [base, program, weights, xxhash]
model = declare_dependency(
  link_with: static_library('model', 'builder.c', 'config.c', 'model.c', 'spec/keys.c', 'spec/rope.c', 'spec/spec.c',
    family_sources, c_args: '-DFAMILIES=' + family_list, dependencies: model_needs),
  dependencies: model_needs,
)
