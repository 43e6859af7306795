/* tombola inspect: all that serving would check before it reads a weight, and a report of what it would take. The sizes
 * are the back end's own, under the same flags. */
#include <ftw.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/command.h"
#include "cli/session.h"
#include "cli/terminal/screen.h"
#include "kernels/quantized.h"
#include "model/model.h"
#include "server/chat/chat_model.h"

enum { MAX_CLASSES = 64, NAME_SIZE = 96, MAX_OPEN_FOLDERS = 8 };

/* Weights that are stored alike. */
struct weight_class {
    char name[NAME_SIZE];
    int64_t n_parameters, n_bytes;
};

struct report {
    struct buffer text;
    struct weight_class classes[MAX_CLASSES];
    int32_t n_classes;
    int64_t n_parameters, n_bytes;
};

static void open_row(struct report *report, const char *label)
{
    buffer_printf(&report->text, "%s%-12s", report->text.length > 0 ? "\n" : "", label);
}

static void add_bytes(struct report *report, int64_t n_bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    while (unit + 1 < COUNT_OF(units) && n_bytes >> (10 * (unit + 1)) > 0)
        unit++;
    buffer_printf(&report->text, "%.*f %s", unit > 0 ? 2 : 0, (double)n_bytes / (double)(1LL << (10 * unit)),
                  units[unit]);
}

/* Layers. */

static void describe_sublayer(const struct sublayer_spec *sublayer, struct buffer *text)
{
    const struct attention_spec *attention = &sublayer->attention;
    const struct experts_spec *experts = &sublayer->experts;
    switch (sublayer->kind) {
    case SUBLAYER_ATTENTION:
        buffer_printf(text, "attention (%d heads of %d, ", attention->n_heads, attention->head_dim);
        if (attention->window > 0)
            buffer_printf(text, "a window of %d, ", attention->window);
        buffer_printf(text, "%d KV heads%s)", attention->n_kv_heads,
                      attention->shares_kv ? " of an earlier layer" : "");
        break;
    case SUBLAYER_LATENT_ATTENTION:
        buffer_printf(text, "latent attention (%d heads, rank %d)", sublayer->latent.n_heads,
                      sublayer->latent.latent_dim);
        break;
    case SUBLAYER_MLP:
        buffer_printf(text, "MLP (%d)", sublayer->mlp.width);
        break;
    case SUBLAYER_EXPERTS:
        buffer_printf(text, "experts (%d of %d, each %d%s)", experts->n_chosen, experts->n_experts,
                      experts->expert.width, experts->shared.width > 0 ? ", and a shared one" : "");
        break;
    case SUBLAYER_LAYER_INPUT:
        buffer_printf(text, "an embedding of its own (%d)", sublayer->mlp.width);
        break;
    case SUBLAYER_SHORT_CONV:
        buffer_printf(text, "convolution (%d taps)", sublayer->recurrent.n_taps);
        break;
    case SUBLAYER_GATED_DELTA:
    case SUBLAYER_MAMBA:
        buffer_printf(text, "%s (%d heads)", sublayer->kind == SUBLAYER_MAMBA ? "Mamba-2" : "gated delta rule",
                      sublayer->recurrent.n_heads);
        break;
    case SUBLAYER_NONE:
        break;
    }
}

/* Counts the layers of each description, in the order that they first appear. */
static void add_layers(struct report *report, const struct model_spec *spec)
{
    json_t *counts = json_object();
    struct buffer kind = {0};
    for (const struct layer_spec *layer = spec->layer; layer < spec->layer + spec->n_layers; layer++) {
        buffer_truncate(&kind, 0);
        for (int32_t i = 0; i < MAX_SUBLAYERS && layer->sublayer[i].kind != SUBLAYER_NONE; i++) {
            buffer_append_text(&kind, i > 0 ? ", " : "");
            describe_sublayer(&layer->sublayer[i], &kind);
        }
        const char *key = buffer_str(&kind).data;
        json_int_t count = json_integer_value(json_object_get(counts, key));
        report->text.failed |= json_object_set_new(counts, key, json_integer(count + 1)) != 0 || kind.failed;
    }
    open_row(report, "layers");
    buffer_printf(&report->text, "%d, of width %d", spec->n_layers, spec->d_model);
    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        open_row(report, "");
        buffer_printf(&report->text, "%lld x %s", json_integer_value(json_object_iter_value(at)),
                      json_object_iter_key(at));
    }
    buffer_free(&kind);
    json_decref(counts);
}

/* Weights. */

static void count_weights(struct report *report, const char *name, int64_t n_parameters, int64_t n_bytes)
{
    int32_t i = 0;
    while (i < MIN(report->n_classes, MAX_CLASSES - 1) && strcmp(report->classes[i].name, name) != 0)
        i++;
    report->n_classes = MAX(report->n_classes, i + 1);
    snprintf(report->classes[i].name, NAME_SIZE, "%s", i < MAX_CLASSES - 1 ? name : "others");
    report->classes[i].n_parameters += n_parameters;
    report->classes[i].n_bytes += n_bytes;
    report->n_parameters += n_parameters;
    report->n_bytes += n_bytes;
}

static void name_class(const struct host_tensor *part, char name[NAME_SIZE])
{
    static const char *const floats[] = {[DTYPE_FLOAT32] = "F32", [DTYPE_FLOAT16] = "F16", [DTYPE_BFLOAT16] = "BF16"};
    static const char *const codes[] = {
        [CODES_INTEGER] = "integers", [CODES_TABLE] = "codes into a table", [CODES_E4M3] = "floats"};
    const struct quantized_tensor *quantized = part->quantized;
    if (quantized)
        snprintf(name, NAME_SIZE, "%s (%d-bit %s)", quantized->type_name, quantized->form.bits,
                 codes[quantized->form.codes]);
    else
        snprintf(name, NAME_SIZE, "%s", floats[part->dtype]);
}

/* The parts of a fused matrix share its bytes by their sizes. */
static void count_matrix(void *report, const struct matrix_source *matrix, int64_t n_bytes)
{
    int64_t n_outputs = 0;
    for (int32_t i = 0; i < matrix->n_parts; i++)
        n_outputs += matrix->part[i].n_outputs;
    for (const struct host_tensor *part = matrix->part; part < matrix->part + matrix->n_parts; part++) {
        char name[NAME_SIZE];
        name_class(part, name);
        int64_t share = (int64_t)((double)n_bytes * ((double)part->n_outputs / (double)n_outputs));
        count_weights(report, name, (int64_t)part->n_outputs * part->n_inputs, share);
        n_bytes -= share;
        n_outputs -= part->n_outputs;
    }
}

static void add_weights(struct report *report, const struct built_model *built)
{
    for (int32_t i = 1; i <= built->program.n_weights; i++) {
        struct weight_shape shape = built->program.weight[i];
        if (shape.n_inputs == 0 && !built->source[i].rope)
            count_weights(report, "norms and other vectors", shape.n_outputs, shape.n_outputs * (int64_t)sizeof(float));
    }
    open_row(report, "weights");
    buffer_printf(&report->text, "%" PRId64 " parameters, which take ", report->n_parameters);
    add_bytes(report, report->n_bytes);
    for (const struct weight_class *group = report->classes; group < report->classes + report->n_classes; group++) {
        open_row(report, "");
        buffer_printf(&report->text, "%s: %" PRId64 " parameters, ", group->name, group->n_parameters);
        add_bytes(report, group->n_bytes);
    }
}

/* Caches. Returns what one block takes, with the window's and a state. */
static int64_t add_caches(struct report *report, struct backend *backend, int32_t context)
{
    struct step_limits least = {.max_tokens = 2, .max_spans = 2, .max_logits = 2, .max_top = 1, .max_context = context};
    struct cache_room room = backend->ops->cache_room(backend, &least);
    open_row(report, "KV cache");
    add_bytes(report, room.block_bytes / KV_BLOCK_TOKENS);
    buffer_append_text(&report->text, " for each token");
    if (room.window_block_bytes > 0) {
        open_row(report, "");
        add_bytes(report, room.window_block_bytes / KV_BLOCK_TOKENS);
        buffer_printf(&report->text, " more for each of the last %d", room.window);
    }
    if (room.state_bytes > 0) {
        open_row(report, "");
        add_bytes(report, room.state_bytes);
        buffer_append_text(&report->text, " of recurrent state for each sequence");
    }
    open_row(report, "");
    add_bytes(report, room.block_bytes * divide_up(context, KV_BLOCK_TOKENS) + room.state_bytes +
                          room.window_block_bytes * divide_up(MIN(context, room.window), KV_BLOCK_TOKENS));
    buffer_printf(&report->text, " for one context of %d tokens", context);
    return room.block_bytes + room.window_block_bytes + room.state_bytes;
}

/* The report, as far as it gets. */

static bool add_memory(struct report *report, struct options *options, const struct located *located,
                       const struct model_config *config, struct error *error)
{
    int32_t asked = options->limits.max_model_len;
    if (asked > config->max_context)
        return fail_as(error, ERROR_INVALID, "--max-model-len %d is more than this model's context", asked);
    struct backend *backend = session_open_backend(options, located, config, error);
    if (!backend)
        return false;
    open_row(report, "device");
    buffer_printf(&report->text, "%s, in %s, with ", backend->description,
                  options->backend.precision == PRECISION_FLOAT32 ? "float32" : "bfloat16");
    int64_t n_free = backend->ops->free_bytes(backend);
    add_bytes(report, n_free);
    buffer_append_text(&report->text, " free");
    bool ok = model_check(located->folder, config, backend, (struct matrix_visitor){count_matrix, report}, error);
    if (ok) {
        add_weights(report, &config->built);
        int64_t n_least = add_caches(report, backend, asked ? asked : MIN(config->usual_context, config->max_context));
        ok = report->n_bytes + n_least <= n_free ||
             fail_as(error, ERROR_NO_MEMORY, "the model is supported, but this device has too little memory for it");
    }
    backend->ops->close(backend);
    return ok;
}

static bool add_chat(struct report *report, const struct options *options, const struct located *located,
                     struct error *error)
{
    struct tokenizer *tokenizer = session_load_tokenizer(options, located, error);
    struct chat_model *chat =
        tokenizer ? chat_model_create(tokenizer, options->server.chat_template_path, true, error) : NULL;
    bool ok = chat != NULL;
    if (ok) {
        open_row(report, "chat");
        if (chat->template)
            buffer_printf(&report->text, "yes, with tools in the %s format%s",
                          chat->dialect ? chat->dialect->name : "fallback", chat->thinks ? ", and reasoning" : "");
        else
            buffer_printf(&report->text, "no: %s", chat->refusal.message);
    }
    chat_model_free(chat);
    tokenizer_free(tokenizer);
    return ok;
}

static bool add_model(struct report *report, struct options *options, const char *scratch, struct error *error)
{
    struct located located;
    struct model_config *config = NULL;
    if (locate_outlines(options, scratch, &located, error))
        config = options_load_config(options, located.folder, error);
    if (config) {
        if (located.base_name) {
            open_row(report, "base");
            buffer_printf(&report->text, "%s. The rest is of that, and not of the adapter", located.base_name);
        }
        open_row(report, "family");
        buffer_append_text(&report->text, config->model_type);
        open_row(report, "vocabulary");
        buffer_printf(&report->text, "%d tokens", config->spec.n_vocab);
        open_row(report, "context");
        buffer_printf(&report->text, "%d tokens", config->max_context);
        add_layers(report, &config->spec);
    }
    bool ok =
        config && add_chat(report, options, &located, error) && add_memory(report, options, &located, config, error);
    model_config_free(config);
    arena_free(&located.arena);
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

static bool inspect(struct options *options, struct error *error)
{
    char scratch[PATH_MAX];
    const char *temporary = getenv("TMPDIR");
    if (!path_join(scratch, temporary && *temporary ? temporary : "/tmp", "tombola-XXXXXX", error))
        return false;
    bool has_scratch = mkdtemp(scratch) != NULL; /* only a model that is not here needs it */
    struct report report = {0};
    open_row(&report, "model");
    buffer_append_text(&report.text, options->model);
    bool runs = add_model(&report, options, has_scratch ? scratch : "", error);
    if (has_scratch)
        nftw(scratch, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    /* A model that could not be looked at has no verdict. */
    if (runs || error->kind == ERROR_INVALID || error->kind == ERROR_NO_MEMORY) {
        open_row(&report, "runs");
        buffer_append_text(&report.text, runs ? "yes" : "no");
    }
    buffer_append_byte(&report.text, '\n');
    bool is_shown = report.text.failed
                        ? fail_no_memory(error)
                        : screen_write(&(struct screen){.file = stdout}, buffer_str(&report.text), false, error);
    buffer_free(&report.text);
    return runs && is_shown;
}

const struct command inspect_command = {
    .name = "inspect",
    .operands = "MODEL",
    .summary = "Says whether a model will run and what memory it takes, without reading or downloading its weights.",
    .run = inspect,
};
