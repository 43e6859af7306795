/* Prints the fingerprint's table, which is private to its file: a row a line, with tabs between its cells. */
#include <stdio.h>

#include "cli/fingerprint.c" /* NOLINT(bugprone-suspicious-include) */

int main(void)
{
    static const char *const effects[] = {[COVERED] = "covered", [NO_EFFECT] = "none", [NOT_COVERED] = "not covered"};
    for (const struct factor *factor = factors; factor < factors + COUNT_OF(factors); factor++)
        printf("%s\t%s\t%s\t%s\n", effects[factor->effect], factor->name, factor->flags, factor->about);
    return EXIT_SUCCESS;
}
