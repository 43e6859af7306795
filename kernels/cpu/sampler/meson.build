cpu_sampler = declare_dependency(include_directories: includes)
