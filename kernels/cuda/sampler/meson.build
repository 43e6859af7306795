cuda_sampler_kernels = files('draw.cu', 'report.cu', 'scan.cu', 'weigh.cu')
cuda_sampler_host = files('sampler.c', 'self_check.c', 'wave.c', 'workspace.c')
