/* A quick look at the types of an object's properties, for a reader of values that do not show their own. It takes any
 * JSON as a schema, even one that cannot be enforced, and errs towards more types. */
#pragma once

#include "grammar/schema/graph.h"

/* The name under which `additionalProperties` is listed. */
#define OTHER_PROPERTIES ""

/* A new object, from each property that the schema declares to its `enum json_types`. Integers and fractions are not
 * told apart. NULL when memory runs out. */
json_t *schema_property_types(const json_t *schema);
