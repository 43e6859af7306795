/* Finds the folders of all that the command line names, and downloads what is missing: the model, which may be an
 * adapter that names its base, and further adapters. Call it before any thread but the log's starts. */
#pragma once

#include "cli/options.h"

struct located {
    const char *folder;           /* the base model's, or its GGUF file */
    const char *tokenizer_folder; /* that of an adapter that is the model and has one, or NULL */
    const char *base_name;        /* NULL unless the model is an adapter */
    struct adapter_order adapter[1 + MAX_TEXTS];
    int32_t n_adapters;
    const char *scratch; /* as in `hub_locate_outline`, or NULL */
    struct arena arena;  /* holds the strings; free it even after a failure */
};

/* `refreshes` is as in `hub_locate`. */
bool locate_all(const struct options *options, bool refreshes, struct located *located, struct error *error);
/* With `hub_locate_outline`. */
bool locate_outlines(const struct options *options, const char *scratch, struct located *located, struct error *error);
