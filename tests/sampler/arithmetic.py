"""The arithmetic of docs/sampling.md in NumPy and Python integers, with a full sort. It shares no code with the kernel.

Trials and outcomes have the form that tests/kernels/sampler/trial_json.h describes.
"""

import math
from fractions import Fraction
from itertools import accumulate

import numpy as np

F32, F64 = np.float32, np.float64
LARGEST = np.finfo(F32).max
POLYNOMIAL = ["1.c765a6p-13", "1.46215p-10", "1.3d217cp-7", "1.c686b4p-5", "1.ebfd74p-3", "1.62e42ap-1", "1"]


def fma(a, b, c):
    """a × b + c, rounded once to float32: the float64 sum is first rounded to odd, so that no tie is made up."""
    product, addend = np.asarray(a, F64) * F64(b), F64(c)
    total = product + addend
    share = total - product
    error = (product - (total - share)) + (addend - share)
    nudge = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total).astype(F32)


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        (a_high, a_low), (c_high, c_low) = divmod(0xD2511F53 * a, 2**32), divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = c_high ^ b ^ low, c_low, a_high ^ d ^ high, a_low
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return a, b, c, d


def floats(value, count):
    if isinstance(value, list):
        return np.array([float(item) for item in value], F32)
    bits = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(value["seed"])
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):  # SplitMix64
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    uniform = (bits >> np.uint64(40)).astype(F32) * F32(2**-23) - F32(1)
    return uniform * uniform * uniform * F32(value["spread"])


def weigh(logits, temperature):
    half_gap = fma(logits, 0.5, F32(-0.5) * logits.max())
    exponent = np.maximum(half_gap * F32(2 * math.log2(math.e) / float(temperature)), F32(-41))
    whole = np.floor(exponent)
    power = F32(float.fromhex(POLYNOMIAL[0]))
    for coefficient in POLYNOMIAL[1:]:
        power = fma(exponent - whole, power, float.fromhex(coefficient))
    return np.floor(np.ldexp(power.astype(F64), whole.astype(int) + 40)).astype(np.int64)


def log_softmax(logits, temperature=1, total=None):
    total = total or int(weigh(logits, temperature).sum())
    return (logits.astype(F64) - float(logits.max())) / float(temperature) - math.log(total / 2**40)


def saturate(values):
    return np.clip(F32(values), -LARGEST, LARGEST)


def edit(logits, trial):
    scale = float(F32(trial.get("cfg_scale", 1)))
    ruled_out = logits == -np.inf
    logits = logits.copy()
    if scale > 1:
        negative = floats(trial["negative_logits"], len(logits))
        c, u = log_softmax(logits), log_softmax(negative)
        logits = saturate(np.where(negative == -np.inf, c, u + scale * (c - u)))
    if "dense_bias" in trial:
        logits += floats(trial["dense_bias"], len(logits))
    repetition = F32(trial.get("repetition_penalty", 1))
    for token, bias, count, seen in trial.get("edits", []):
        logit = logits[token] + F32(bias)
        if seen:
            logit = saturate(logit / repetition if logit > 0 else logit * repetition)
        if count:
            logit = logit - F32(trial.get("frequency_penalty", 0)) * F32(count) - F32(trial.get("presence_penalty", 0))
        logits[token] = logit
    logits[ruled_out] = -np.inf
    logits[trial.get("banned", [])] = -np.inf
    return logits


def ranking(logits):
    return np.argsort(-logits, kind="stable")[: np.isfinite(logits).sum()].tolist()


def draw(logits, temperature, trial):
    """Returns the token, the kept tokens best first, and their total weight."""
    weights = weigh(logits, temperature).tolist()
    top_p, min_p = (Fraction(float(F32(value))) for value in (trial.get("top_p", 1), trial.get("min_p", 0)))
    kept = ranking(logits)[: trial.get("top_k") or None]
    if top_p < 1:
        sums = list(accumulate(weights[token] for token in kept))
        needed = math.ceil(top_p * sums[-1])
        kept = kept[: 1 + next(place for place, mass in enumerate(sums) if mass >= needed)]
    lightest = math.ceil(min_p * 2**40)
    kept = [token for token in kept if weights[token] >= lightest]

    seed = int(trial.get("seed", 0))
    low, high, _, _ = philox((trial.get("position", 0), trial.get("choice", 0), 0, 0), (seed % 2**32, seed >> 32))
    in_id_order = sorted(kept)
    sums = list(accumulate(weights[token] for token in in_id_order))
    ticket = (high << 32 | low) * sums[-1] >> 64
    return next(token for token, mass in zip(in_id_order, sums, strict=True) if mass > ticket), kept, sums[-1]


@np.errstate(all="ignore")
def outcome(trial):
    raw = floats(trial["logits"], trial["n_vocab"])
    edited = edit(raw, trial)
    temperature = F32(trial.get("temperature", 1))
    if temperature == 0:
        kept = ranking(edited)
        token, logprobs = kept[0], log_softmax(edited)
    else:
        token, kept, total = draw(edited, temperature, trial)
        logprobs = log_softmax(edited, temperature, total)
    if not trial.get("processed"):
        kept, logprobs = ranking(raw), log_softmax(raw)
    logprobs = saturate(logprobs) + F32(0)
    top = [[best, float(logprobs[best])] for best in kept[: trial.get("n_top", 0)]]
    return {"status": 0, "token": token, "logprob": float(logprobs[token]), "rank": kept.index(token) + 1, "top": top}
