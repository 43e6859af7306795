/* The flags of vLLM that Tombola has no setting for, and what becomes of each. */
#pragma once

#include "base/util.h"

enum vllm_verdict {
    VLLM_IDLE,    /* asks for nothing here, and changes no reply */
    VLLM_DIFFERS, /* Tombola serves the same model in its own way, and warns */
    VLLM_REFUSED,
};

struct vllm_flags {
    const char *names; /* between bars */
    bool is_switch;    /* so it has no value, and also has a form with --no- */
    const char *only;  /* the values, between bars, that this row is for; NULL for any */
    enum vllm_verdict verdict;
    const char *reason; /* unless it is idle */
};

/* The first row that has a flag's name and value counts. The last row with a name takes any value. */
extern const struct vllm_flags vllm_flags[];
extern const size_t n_vllm_flags;
