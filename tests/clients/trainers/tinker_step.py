"""tinker_step.py URL MODEL: samples the base, trains a LoRA for a step and samples that, through Tinker's own client.
Prints a line of JSON with the sampler's logprobs and the trainer's."""

import json
import sys

import tinker
from tinker import types

URL, MODEL = sys.argv[1:]
PROMPT = list(range(40, 60))


def datum(output):
    tokens = PROMPT + output
    inputs = {"target_tokens": tokens[1:], "weights": [1.0] * (len(tokens) - 1)}
    return types.Datum(model_input=types.ModelInput.from_ints(tokens[:-1]), loss_fn_inputs=inputs)


def sample(sampler):
    params = types.SamplingParams(max_tokens=12, temperature=1, seed=1)
    reply = sampler.sample(types.ModelInput.from_ints(PROMPT), 2, params, include_prompt_logprobs=True).result()
    data = [datum(list(sequence.tokens)) for sequence in reply.sequences]
    scored = trainer.forward(data, "cross_entropy").result().loss_fn_outputs
    return [
        {"sampler": [*reply.prompt_logprobs[1:], *sequence.logprobs], "trainer": each["logprobs"].tolist()}
        for sequence, each in zip(reply.sequences, scored, strict=True)
    ]


service = tinker.ServiceClient(base_url=URL, api_key="tml-unused")
trainer = service.create_lora_training_client(base_model=MODEL, rank=4, seed=1, train_unembed=False)
before = sample(service.create_sampling_client(base_model=MODEL))
trainer.forward_backward([datum(list(range(70, 82)))] * 2, "cross_entropy").result()
trainer.optim_step(types.AdamParams(learning_rate=0.005)).result()
after = sample(trainer.save_weights_and_get_sampling_client())
print(json.dumps({"before": before, "after": after}))
