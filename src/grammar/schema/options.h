/* Which of a schema's valid documents to leave out. */
#pragma once

#include <stdbool.h>

/* A zeroed one is the default. */
struct schema_options {
    bool closes_objects; /* an object with `properties` has no others, unless its schema says that it may */
    bool is_compact;     /* no whitespace outside strings */
};
