"""Seeded requests that differ in every feature, for tests that compare them alone and together."""

from concurrent.futures import ThreadPoolExecutor

from support.api import wait_until
from support.checkpoints import N_TOKENS
from support.plugins import built
from support.server import Server

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "string"}}, "required": ["a", "b"]}
# Its choices outgrow a pool of 208 tokens, in whatever order the requests arrive.
GROWING = {"prompt": [1], "n": 3, "max_tokens": 110, "ignore_eos": True, "seed": 1, "logprobs": 1}


def server_for_mix(model, *flags):
    return Server(model, "--logits-processor", built("api/no_repeat_ngram.c"), "--enable-weight-reload", *flags)


def tokens(generator, count):
    return [generator.randrange(N_TOKENS) for _ in range(count)]


# Each makes the fields of one feature. Ids are those of the tiny checkpoints, which every real vocabulary has too.
FEATURES = {
    "top_p": lambda generator: {"top_p": generator.uniform(0.3, 0.99)},
    "guidance": lambda generator: {"cfg_scale": generator.uniform(1.1, 3)},
    "echo": lambda generator: {"echo": True},
    "top_k": lambda generator: {"top_k": generator.randrange(2, 60)},
    "greedy": lambda generator: {"temperature": 0},
    "min_p": lambda generator: {"min_p": generator.uniform(0.01, 0.3)},
    "negative_prompt": lambda generator: {"cfg_scale": 1.5, "negative_prompt": tokens(generator, 19)},
    "bias": lambda generator: {"logit_bias": {str(token): generator.uniform(-5, 5) for token in tokens(generator, 9)}},
    "repetition": lambda generator: {"repetition_penalty": generator.uniform(0.7, 2)},
    "counts": lambda generator: {"frequency_penalty": generator.uniform(-1, 2), "presence_penalty": 0.5},
    "allowed": lambda generator: {"allowed_token_ids": [*range(32, 127), *tokens(generator, 30)]},
    "siblings": lambda generator: {"n": 3},
    "stop": lambda generator: {"stop": ["e", "th"], "min_tokens": 5},
    "processed": lambda generator: {"logprobs_mode": "processed"},
    "prompt_logprobs": lambda generator: {"prompt_logprobs": generator.randrange(4)},
    "bad_words": lambda generator: {"bad_words": ["the", "e", "in", "Hello world"]},
    "constraint": lambda generator: {
        "structured_outputs": generator.choice([{"json": SCHEMA}, {"regex": "([f-z]+ ){2,9}[0-9]+"}])
    },
    "plugin": lambda generator: {
        "logits_processors": [{"name": "no_repeat_ngram", "args": {"size": generator.randrange(2, 4)}}]
    },
    "salt": lambda generator: {"cache_salt": generator.choice("ab")},
}


def request_with(generator, stem, features):
    """The prompt starts with part of `stem`, so that requests share blocks."""
    body = {
        "prompt": stem[: generator.randrange(len(stem))] + tokens(generator, generator.randrange(1, 12)),
        "max_tokens": generator.randrange(8, 32),
        "seed": generator.randrange(1 << 62),
        "temperature": generator.uniform(0.5, 1.5),
        "logprobs": generator.randrange(4),
        "return_token_ids": True,
    }
    for name in features:
        body |= FEATURES[name](generator)
    return body


def feature_mix(generator, count):
    """Each has the next feature in turn, and one more at random."""
    names, stem = list(FEATURES), tokens(generator, 56)
    return [request_with(generator, stem, [names[i % len(names)], generator.choice(names)]) for i in range(count)]


def bits(reply):
    """All of a reply that must not depend on what else the server is doing."""
    return reply["system_fingerprint"], reply["usage"]["completion_tokens"], reply["choices"]


def together(server, bodies, send=None):
    """The bits of each reply, or what `send` makes of each body. A tiny model can finish one request before the next
    arrives, so the server is paused until it has them all."""
    server.call("/pause", {})
    with ThreadPoolExecutor(len(bodies)) as clients:
        replies = [clients.submit(send or (lambda body: bits(server.complete(**body))), body) for body in bodies]
        n_choices = sum(body.get("n", 1) for body in bodies)
        try:
            wait_until(lambda: server.metric("num_requests_waiting") == n_choices or any(r.done() for r in replies))
        finally:
            server.call("/resume", {})
        return [reply.result() for reply in replies]
