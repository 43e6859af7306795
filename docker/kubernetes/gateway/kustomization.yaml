# The GPU replicas as a pool of the Gateway API's inference extension. For CPUs, name ../cpu instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../gpu, inference-pool.yaml]
patches:
  # The endpoint picker reads vLLM's names.
  - target: { kind: Deployment, name: tombola }
    patch: |
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --metrics-prefix=vllm }
