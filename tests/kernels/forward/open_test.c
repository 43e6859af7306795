/* What the CPU back end refuses, and how it uses memory. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/backend.h"
#include "kernels/cpu/runtime/instruction_set.h"
#include "support/unit.h"
#include "tests/kernels/forward/programs.h"

enum { MIB = 1 << 20 };

static const struct toy_shape shape = {4, 64, 64, 4, 4, 64, 32};
static struct program program;
static const struct backend_config usual = {&program, PRECISION_BFLOAT16, .n_threads = 1};
static const struct step_limits limits = {16, 4, 4, 0, 64};

static void assert_refused(struct backend_config config, const char *reason)
{
    struct error error = {0};
    assert_null(cpu_backend_open(&config, &error));
    assert_int_equal(error.kind, ERROR_INVALID);
    if (!strstr(error.message, reason))
        fail_msg("'%s' does not say '%s'", error.message, reason);
}

static void bad_configurations_are_refused_by_name(void **state)
{
    (void)state;
    struct backend_config config = usual;
    config.instruction_set = "sse9";
    assert_refused(config, "'sse9' is unknown; this machine can run: c");
    for (enum instruction_set set = 0; set < INSTRUCTION_SET_COUNT; set++) {
        config.instruction_set = instruction_set_name(set);
        if (!instruction_set_supported(set))
            assert_refused(config, "not supported by this CPU");
    }
    config = usual;
    config.n_threads = -1;
    assert_refused(config, "thread count");
}

static void an_op_that_cannot_run_is_refused_by_name(void **state)
{
    (void)state;
    struct program odd = {0};
    struct backend_config config = {.program = &odd};
    int32_t index = add_embed(&odd, 8, 8, false, 1);
    odd.value[odd.op[index].output].is_multiplied = true;
    assert_refused(config, "op 0 (embed): the CPU back end cannot");
    odd.op[index].kind = OP_KIND_COUNT;
    assert_refused(config, "op 0 (unknown): the CPU back end has no such op");
    program_free(&odd);
}

static int64_t resident_bytes(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    assert_non_null(file);
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strtoll(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void a_reserved_cache_fits_the_machine_and_is_not_yet_resident(void **state)
{
    (void)state;
    struct error error;
    struct backend *backend = cpu_backend_open(&usual, &error);
    assert_non_null(backend);
    int64_t block_bytes = 2 * 2 * KV_BLOCK_TOKENS * shape.n_layers * shape.n_kv_heads * shape.head_dim;
    int64_t n_blocks = backend->ops->cache_room(backend, &limits).wise_bytes / block_bytes, before = resident_bytes();
    assert_in_range(n_blocks * block_bytes, 32 * MIB, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2);
    assert_true(backend->ops->reserve(backend, &limits, (struct pools){.n_blocks = 512 * MIB / block_bytes}, &error));
    assert_true(resident_bytes() - before < 16 * MIB);
    backend->ops->close(backend);
}

static void freed_weights_go_back_to_the_system(void **state)
{
    (void)state;
    enum { SIDE = 4096, BYTES = SIDE * SIDE * 3 / 2 };
    static const uint16_t row[SIDE];
    struct matrix_source source = {{{row, DTYPE_BFLOAT16, SIDE, SIDE, 0, 1, NULL}}, .n_parts = 1};
    struct error error;
    struct backend *backend = cpu_backend_open(&usual, &error);
    assert_non_null(backend);
    struct matrix *first = backend->ops->load_matrix(backend, &source, &error);
    struct matrix *second = backend->ops->load_matrix(backend, &source, &error);
    assert_true(first && second);
    int64_t loaded = resident_bytes();
    backend->ops->free_matrix(backend, first);
    assert_true(loaded - resident_bytes() > BYTES - 6 * MIB);
    backend->ops->free_matrix(backend, second);
    assert_true(loaded - resident_bytes() > 2 * BYTES - 2 * MIB);
    backend->ops->close(backend);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_configurations_are_refused_by_name),
        cmocka_unit_test(an_op_that_cannot_run_is_refused_by_name),
        cmocka_unit_test(a_reserved_cache_fits_the_machine_and_is_not_yet_resident),
        cmocka_unit_test(freed_weights_go_back_to_the_system),
    };
    program = toy_program(TOY_LLAMA, shape, limits.max_context);
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    program_free(&program);
    return n_failed;
}
