/* The input is a grammar in GBNF. Its masks must agree with advancing and lead to no dead end. tests/grammar compares
 * the texts with those that a grammar derives. */
#include "fuzz/grammar_walk.h"
#include "fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct str text = fuzz_input(data, size);
    json_t *source = json_stringn(text.data, text.length);
    if (!source)
        return 0; /* a request's strings are valid UTF-8 */
    grammar_walk(GRAMMAR_GBNF, source, fuzz_seed(text), NULL, NULL);
    json_decref(source);
    return 0;
}
