/* Who owns what when a model loads, and what a change of its files does, seen by a back end that only counts. */
#include "support/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "model/model.h"
#include "safetensors_file.h"

static const char config_text[] = "{\"model_type\":\"gpt2\",\"n_layer\":1,\"n_embd\":16,\"n_head\":1,\"n_inner\":8,"
                                  "\"vocab_size\":5,\"n_positions\":4,\"eos_token_id\":[3,4,3],\"bos_token_id\":9}";

/* A vector has one column. */
static const struct {
    const char *name;
    int n_rows, n_columns;
} tensors[] = {
    {"wte.weight", 5, 16},
    {"wpe.weight", 4, 16},
    {"ln_f.weight", 16, 1},
    {"ln_f.bias", 16, 1},
    {"h.0.ln_1.weight", 16, 1},
    {"h.0.ln_1.bias", 16, 1},
    {"h.0.ln_2.weight", 16, 1},
    {"h.0.ln_2.bias", 16, 1},
    {"h.0.attn.c_attn.weight", 16, 48},
    {"h.0.attn.c_attn.bias", 48, 1},
    {"h.0.attn.c_proj.weight", 16, 16},
    {"h.0.attn.c_proj.bias", 16, 1},
    {"h.0.mlp.c_fc.weight", 16, 8},
    {"h.0.mlp.c_fc.bias", 8, 1},
    {"h.0.mlp.c_proj.weight", 8, 16},
    {"h.0.mlp.c_proj.bias", 16, 1},
};

struct fixture {
    struct backend backend; /* first, so that the ops can find the rest */
    int n_loads, n_live;
    int64_t n_free_mib;
    int failing_load;  /* counted from 1 */
    int meddling_load; /* the one during which `meddle` runs */
    void (*meddle)(const struct fixture *fixture);
    char folder[PATH_MAX];
    struct model_config *config;
};

static void *count_load(struct backend *backend, struct error *error)
{
    struct fixture *fixture = (struct fixture *)backend;
    if (++fixture->n_loads == fixture->failing_load) {
        fail_no_memory(error);
        return NULL;
    }
    if (fixture->n_loads == fixture->meddling_load)
        fixture->meddle(fixture);
    fixture->n_live++;
    return malloc(1);
}

static void count_free(struct backend *backend, void *weight)
{
    ((struct fixture *)backend)->n_live -= weight != NULL;
    free(weight);
}

static struct matrix *load_matrix(struct backend *backend, const struct matrix_source *source, struct error *error)
{
    assert_int_equal(source->n_parts, 1);
    return count_load(backend, error);
}

static struct vector *load_vector(struct backend *backend, const float *values, int32_t count, struct error *error)
{
    assert_true(values && count > 0);
    return count_load(backend, error);
}

static void free_matrix(struct backend *backend, struct matrix *matrix)
{
    count_free(backend, matrix);
}

static void free_vector(struct backend *backend, struct vector *vector)
{
    count_free(backend, vector);
}

/* Empty contents remove the file. */
static void put_file(const struct fixture *fixture, const char *name, struct str contents)
{
    char path[PATH_MAX];
    struct error error;
    assert_true(path_join(path, fixture->folder, name, &error));
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(contents.data, 1, contents.length, file), contents.length);
    fclose(file);
    if (contents.length == 0)
        unlink(path);
}

static void put_weights(const struct fixture *fixture, size_t n_tensors)
{
    struct buffer header = {0};
    int end = 0;
    for (size_t i = 0; i < n_tensors; i++) {
        int begin = end;
        end += 2 * tensors[i].n_rows * tensors[i].n_columns;
        buffer_printf(&header, "%c\"%s\":{\"dtype\":\"BF16\",\"shape\":[%d", i ? ',' : '{', tensors[i].name,
                      tensors[i].n_rows);
        if (tensors[i].n_columns > 1)
            buffer_printf(&header, ",%d", tensors[i].n_columns);
        buffer_printf(&header, "],\"data_offsets\":[%d,%d]}", begin, end);
    }
    buffer_append_byte(&header, '}');
    struct buffer file = safetensors_file(header.data, end);
    for (size_t i = file.length - end; i < file.length; i++)
        file.data[i] &= 0x3f; /* finite */
    put_file(fixture, "model.safetensors", buffer_str(&file));
    buffer_free(&file);
    buffer_free(&header);
}

/* A mebibyte for each weight. */
static int64_t matrix_bytes(struct backend *backend, const struct matrix_source *source)
{
    (void)backend;
    return (int64_t)source->part[0].n_outputs * source->part[0].n_inputs << 20;
}

static int64_t free_bytes(struct backend *backend)
{
    return ((struct fixture *)backend)->n_free_mib << 20;
}

static int set_up(void **state)
{
    static const struct backend_ops ops = {
        .matrix_bytes = matrix_bytes,
        .free_bytes = free_bytes,
        .load_matrix = load_matrix,
        .load_vector = load_vector,
        .free_matrix = free_matrix,
        .free_vector = free_vector,
    };
    struct fixture *fixture = *state = calloc(1, sizeof *fixture);
    const char *parent = getenv("TMPDIR");
    struct error error;
    if (!fixture || !path_join(fixture->folder, parent ? parent : "/tmp", "tombola-XXXXXX", &error) ||
        !mkdtemp(fixture->folder))
        return -1;
    fixture->backend.ops = &ops;
    fixture->n_free_mib = 1 << 20;
    put_file(fixture, "config.json", str_from(config_text));
    put_weights(fixture, COUNT_OF(tensors));
    fixture->config = model_config_load(fixture->folder, (struct config_options){0}, &error);
    return fixture->config ? 0 : -1;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    put_file(fixture, "config.json", str_from(""));
    put_file(fixture, "model.safetensors", str_from(""));
    int status = rmdir(fixture->folder);
    model_config_free(fixture->config);
    free(fixture);
    return status;
}

static void special_tokens_are_distinct_and_in_range(void **state)
{
    const struct model_config *config = ((struct fixture *)*state)->config;
    assert_int_equal(config->n_end_tokens, 2);
    assert_memory_equal(config->end_tokens, ((int32_t[]){3, 4}), 2 * sizeof(int32_t));
    assert_int_equal(config->bos_token, -1);
}

static void a_tied_head_is_loaded_and_freed_once(void **state)
{
    struct fixture *fixture = *state;
    struct error error;
    struct model *model = model_load(fixture->folder, fixture->config, &fixture->backend, &error);
    assert_non_null(model);
    assert_int_equal(fixture->n_live, COUNT_OF(tensors));
    model_free(model);
    assert_int_equal(fixture->n_live, 0);
}

static void a_failure_anywhere_leaves_nothing_loaded(void **state)
{
    struct fixture *fixture = *state;
    for (fixture->failing_load = 1; fixture->failing_load <= (int)COUNT_OF(tensors); fixture->failing_load++) {
        struct error error;
        fixture->n_loads = 0;
        assert_null(model_load(fixture->folder, fixture->config, &fixture->backend, &error));
        assert_int_equal(error.kind, ERROR_NO_MEMORY);
        assert_int_equal(fixture->n_live, 0);
    }
}

/* The tied table counts once: 80 + 64 + 768 + 256 + 128 + 128 weights. */
static void weights_that_cannot_fit_are_refused_before_anything_loads(void **state)
{
    struct fixture *fixture = *state;
    struct error error;
    fixture->n_free_mib = 1423;
    assert_null(model_load(fixture->folder, fixture->config, &fixture->backend, &error));
    assert_true(strstr(error.message, "take 1424 MiB") && strstr(error.message, "only 1423 MiB"));
    assert_int_equal(fixture->n_loads, 0);
}

static void a_bad_checkpoint_is_refused_before_anything_loads(void **state)
{
    struct fixture *fixture = *state;
    struct error error;
    put_weights(fixture, COUNT_OF(tensors) - 1);
    assert_null(model_load(fixture->folder, fixture->config, &fixture->backend, &error));
    assert_non_null(strstr(error.message, "h.0.mlp.c_proj.bias is missing"));
    assert_int_equal(fixture->n_loads, 0);
}

static void cut_weights(const struct fixture *fixture)
{
    put_file(fixture, "model.safetensors", str_from("cut"));
}

static void remove_weights(const struct fixture *fixture)
{
    put_file(fixture, "model.safetensors", str_from(""));
}

/* In place, and with the old mtime put back, as `cp -p` could. */
static void overwrite_a_byte(const struct fixture *fixture)
{
    char path[PATH_MAX];
    struct error error;
    struct stat before;
    assert_true(path_join(path, fixture->folder, "model.safetensors", &error));
    int file = open(path, O_WRONLY);
    assert_int_equal(fstat(file, &before), 0);
    assert_int_equal(pwrite(file, "\1", 1, before.st_size - 1), 1);
    assert_int_equal(futimens(file, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(file);
}

static void rewrite_config(const struct fixture *fixture)
{
    put_file(fixture, "config.json", str_from(config_text));
}

static void a_file_that_changes_at_any_point_is_refused(void **state)
{
    void (*const meddlings[])(const struct fixture *) = {cut_weights, remove_weights, overwrite_a_byte, rewrite_config};
    const int loads[] = {1, COUNT_OF(tensors) / 2, COUNT_OF(tensors)};
    struct fixture *fixture = *state;
    for (size_t i = 0; i < COUNT_OF(meddlings) * COUNT_OF(loads); i++) {
        struct error error;
        put_weights(fixture, COUNT_OF(tensors));
        fixture->n_loads = 0;
        fixture->meddle = meddlings[i / COUNT_OF(loads)];
        fixture->meddling_load = loads[i % COUNT_OF(loads)];
        struct model_config *config = model_config_load(fixture->folder, (struct config_options){0}, &error);
        assert_non_null(config);
        assert_null(model_load(fixture->folder, config, &fixture->backend, &error));
        assert_non_null(strstr(error.message, fixture->meddle == rewrite_config ? "config.json changed while"
                                                                                : "model.safetensors changed while"));
        assert_int_equal(fixture->n_live, 0);
        model_config_free(config);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(special_tokens_are_distinct_and_in_range, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_tied_head_is_loaded_and_freed_once, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_failure_anywhere_leaves_nothing_loaded, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_bad_checkpoint_is_refused_before_anything_loads, set_up, tear_down),
        cmocka_unit_test_setup_teardown(weights_that_cannot_fit_are_refused_before_anything_loads, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_file_that_changes_at_any_point_is_refused, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
