"""OpenVINO GenAI is a library. This puts it behind a port, and takes all of a round's requests as one list, so that
nothing but one small exchange is added to its time. It runs in OpenVINO's own environment."""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import numpy as np
import openvino
import openvino_genai

BLOCK_TOKENS = 32  # on a CPU


def generation_config(body: dict[str, Any]) -> Any:
    config = openvino_genai.GenerationConfig()
    config.max_new_tokens, config.ignore_eos = body["max_tokens"], True
    if body.get("temperature", 0) > 0:
        config.do_sample, config.rng_seed, config.num_return_sequences = True, body["seed"], body.get("n", 1)
        config.temperature, config.top_p, config.min_p = body["temperature"], body["top_p"], body["min_p"]
        config.logprobs = body.get("logprobs", 0)
        if body["top_k"] > 0:
            config.top_k = body["top_k"]
    return config


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("weights")
    parser.add_argument("--kv-tokens", type=int)
    parser.add_argument("--port", type=int)
    arguments = parser.parse_args()
    scheduler = openvino_genai.SchedulerConfig()
    scheduler.num_kv_blocks = arguments.kv_tokens // BLOCK_TOKENS
    scheduler.enable_prefix_caching, scheduler.max_num_batched_tokens = True, 512
    pipeline = openvino_genai.ContinuousBatchingPipeline(
        arguments.weights, scheduler, "CPU", {"KV_CACHE_PRECISION": "f16"}
    )

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            bodies = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            bodies = bodies if isinstance(bodies, list) else [bodies]
            prompts = [openvino.Tensor(np.array([body["prompt"]], dtype=np.int64)) for body in bodies]
            results = pipeline.generate(prompts, [generation_config(body) for body in bodies])
            usage = {
                "prompt_tokens": sum(prompt.size for prompt in prompts),
                "completion_tokens": sum(len(ids) for result in results for ids in result.m_generation_ids),
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"usage": usage}).encode())

    HTTPServer(("127.0.0.1", arguments.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
