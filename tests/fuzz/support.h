/* What the fuzzers share. Each defines LLVMFuzzerTestOneInput, and reports a finding by aborting. */
#pragma once

#include "base/buffer.h"
#include "base/json_input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : fuzz_fail("%s:%d: expected %s", __FILE__, __LINE__, #condition))
_Noreturn void fuzz_fail(const char *format, ...) PRINTF_LIKE(1);

/* The input was blamed, in words. `error` was zeroed before the call that failed. */
void require_refusal(const struct error *error);

static inline struct str fuzz_input(const uint8_t *data, size_t size)
{
    return (struct str){(const char *)data, size};
}

static inline bool str_contains(struct str text, const char *part)
{
    return memmem(text.data, text.length, part, strlen(part)) != NULL;
}

/* The state for a generator that depends on the input alone. */
uint64_t fuzz_seed(struct str input);

/* Parses JSON in which ' stands for ". */
json_t *fuzz_json(const char *text);

/* A folder that lasts as long as the process. */
const char *scratch_folder(void);
/* Writes a file there. Its path is good until the next call. */
const char *scratch_write(const char *name, struct str contents);
