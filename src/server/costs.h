/* How much memory the front end may need for a call, in bytes, worked out before it is allocated. The figures are
 * meant to be too high; tests/api/test_memory_bound.py holds the process to them. */
#pragma once

#include "server/routes/generation.h"

/* To read a body into fields. Compiling a grammar and the fixed part of a template's allowance are left out: each has a
 * bound of its own, and a worker does one at a time. */
int64_t cost_of_reading(struct str body, bool has_template);

/* A worker's charge while it reads a body, and the length of text that this lets it tokenize. */
struct scratch {
    struct charge *charge;
    size_t n_text_bytes;
};

/* For a text that a template has made longer than the body. Takes NULL. */
bool scratch_cover_text(struct scratch *scratch, size_t n_text_bytes, struct error *error);

/* What the fields of a generating call keep. */
int64_t cost_of_fields(const struct call *call);

int64_t cost_of_string(struct str text);
/* The text of one part of a reply. */
int64_t cost_of_part(const struct call *call, struct choice_part part);
/* The same before anything is known: the first `n_events` of a choice, with tokens of an ordinary length. */
int64_t cost_of_likely_part(const struct call *call, int32_t prompt_index, int32_t n_events);
