executable('limits', 'limits.c', c_args: '-ffp-contract=fast', dependencies: cpu_runtime, build_by_default: false)
