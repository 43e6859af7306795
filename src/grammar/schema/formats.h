/* The string formats that are enforced. */
#pragma once

#include "base/util.h"

enum { N_FORMATS = 9 };

/* From 0, or -1 for a format that is only an annotation. */
int32_t format_find(struct str name);
const char *format_regex(int32_t format);
