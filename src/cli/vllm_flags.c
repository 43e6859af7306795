#include "cli/vllm_flags.h"

#define PARALLEL_SIZES                                                                                                 \
    "--tensor-parallel-size|-tp|--pipeline-parallel-size|-pp|--data-parallel-size|-dp|--data-parallel-size-local|"     \
    "--decode-context-parallel-size|-dcp|--prefill-context-parallel-size|--nnodes"
#define FILE_FORMATS "--tokenizer-mode|--config-format|--load-format"
#define STATE_DTYPES "--mamba-cache-dtype|--mamba-ssm-cache-dtype"
#define REFUSED(why) .verdict = VLLM_REFUSED, .reason = (why)
#define DIFFERS(how) .verdict = VLLM_DIFFERS, .reason = (how)

const struct vllm_flags vllm_flags[] = {
    /* Always so here, or read from the model's files. */
    {"--trust-remote-code|--enable-auto-tool-choice|--enable-chunked-prefill|--enable-prompt-tokens-details|"
     "--enable-request-id-headers|--enable-tokenizer-info-endpoint|--enable-log-requests|--language-model-only",
     .is_switch = true},
    {.names = "--tool-call-parser|--tool-parser-plugin|--reasoning-parser|--reasoning-parser-plugin"},

    /* How vLLM computes, schedules and logs. */
    {"--enforce-eager|--async-scheduling|--enable-expert-parallel|-ep|--enable-flashinfer-autotune|"
     "--disable-cascade-attn|--disable-custom-all-reduce|--disable-hybrid-kv-cache-manager|--enable-sleep-mode|"
     "--disable-log-stats|--disable-uvicorn-access-log|--disable-fastapi-docs|--use-tqdm-on-load|--fully-sharded-loras",
     .is_switch = true},
    {.names = "--compilation-config|-cc|--optimization-level|-O|--performance-mode|--max-cudagraph-capture-size|"
              "--cuda-graph-sizes|--max-seq-len-to-capture|--attention-backend|--attention-config|-ac|--moe-backend|"
              "--linear-backend|--mamba-backend|--mamba-cache-mode|--gdn-prefill-backend|--kernel-config|--model-impl|"
              "--block-size|--swap-space|--stream-interval|--long-prefill-token-threshold|--prefix-caching-hash-algo|"
              "--distributed-executor-backend|--api-server-count|--safetensors-load-strategy|--uvicorn-log-level|"
              "--max-log-len|--guided-decoding-backend"},

    /* About images and sound, which a request cannot have. */
    {"--skip-mm-profiling|--disable-chunked-mm-input", .is_switch = true},
    {.names = "--limit-mm-per-prompt|--mm-processor-kwargs|--mm-processor-cache-gb|--mm-processor-cache-type|"
              "--mm-encoder-tp-mode|--mm-encoder-attn-backend|--media-io-kwargs|--allowed-local-media-path|"
              "--allowed-media-domains|--video-pruning-rate"},

    /* Idle at some values. */
    {PARALLEL_SIZES, .only = "1"},
    {PARALLEL_SIZES, REFUSED("a server has one device; run a replica on each")},
    {"--cpu-offload-gb", .only = "0"},
    {"--cpu-offload-gb", REFUSED("all weights are on one device; try --quantization int8, or --device cpu")},
    {"--runner|--task", .only = "auto|generate"},
    {"--runner|--task", REFUSED("Tombola only generates and scores text")},
    {FILE_FORMATS, .only = "auto|hf|safetensors|gguf|fastsafetensors|runai_streamer|instanttensor"},
    {FILE_FORMATS, .only = "mistral|slow",
     DIFFERS("the model's Hugging Face files are read instead, and its chat template may spell a prompt otherwise")},
    {FILE_FORMATS, REFUSED("only config.json, tokenizer.json and safetensors, or GGUF, can be read")},
    {STATE_DTYPES, .only = "auto|float32"},
    {STATE_DTYPES, DIFFERS("recurrent states stay in float32")},
    {"--chat-template-content-format", .only = "auto|string"},
    {"--chat-template-content-format", DIFFERS("a template gets each message's content as one string")},
    {"--response-role", .only = "assistant"},
    {"--response-role", REFUSED("a reply is the assistant's")},

    /* Done in another way here, or not at all. */
    {"--hf-token", REFUSED("set HF_TOKEN")},
    {"--kv-cache-memory-bytes|--num-gpu-blocks-override", REFUSED("use --max-cache-memory or --kv-cache-tokens")},
    {"--logits-processors", REFUSED("Python cannot run here; --logits-processor loads a plug-in in C")},
    {"--tokenizer-revision", REFUSED("give --tokenizer the folder of that revision")},
    {"--rope-scaling|--rope-theta", REFUSED("give it to --hf-overrides")},
    {"--reasoning-config", REFUSED("the markers of reasoning are read from the chat template")},
    {"--tool-server", REFUSED("the server calls no tools itself")},
    {"--kv-transfer-config|--kv-events-config", REFUSED("the KV cache stays in the server")},
    {"--return-tokens-as-token-ids", .is_switch = true, REFUSED("send return_tokens_as_token_ids in each request")},
    {"--enable-force-include-usage", .is_switch = true, REFUSED("send stream_options in each request")},
    {"--disable-sliding-window", .is_switch = true, REFUSED("a model's windows always slide")},
    {"--omni|--enable-prompt-embeds", .is_switch = true, REFUSED("Tombola takes only text and token ids")},
};

const size_t n_vllm_flags = COUNT_OF(vllm_flags);
