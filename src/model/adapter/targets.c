/* Each matrix of a program is stacked from slices of the base's tensors. This walks those slices, and asks of each
 * whether the adapter has factors for its tensor. PEFT names them in three ways:
 *
 *     the base's tensor        A and B
 *     M.weight                 M.lora_A.weight, M.lora_B.weight
 *     an embedding, M.weight   M.lora_embedding_A, M.lora_embedding_B
 *     a stack of experts, M.P  M.lora_A.weight, M.lora_B.weight, if `target_parameters` has P
 *
 * In the last, P is not in the name. Where both stacks of M are adapted, one wrapper is around the other, and the inner
 * one, which is that of the up projection, has M.base_layer for M. */
#include "model/adapter/targets.h"

#include <stdio.h>

#include "weights/skipped.h"

enum { NAME_SIZE = 256 };

#define WRAPPER "base_model.model."

struct finder {
    const struct model_config *config;
    const struct checkpoint *file;
    struct adapter_settings *settings;
    int32_t max_rank;
    const char *wrapper, *prefix, *head_prefix;
    bool *claimed; /* [file->tensors.count] */
    struct adapter_targets *targets;
    const struct stored_tensor *scaled; /* the last A whose scaling was looked up: a stack's comes again and again */
    struct adapter_scaling scaling;
    struct error *error;
};

/* A tensor of the base, by its whole name in PEFT's model. */
struct base_tensor {
    char name[NAME_SIZE];
    int n_module;     /* the length of its module's name */
    const char *leaf; /* what follows that and a dot */
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_prefix(const struct finder *finder, const char *prefix)
{
    const struct tensor_list *tensors = &finder->file->tensors;
    for (size_t i = 0; i < tensors->count; i++)
        if (starts_with(tensors->items[i].name, finder->wrapper) &&
            starts_with(tensors->items[i].name + strlen(finder->wrapper), prefix))
            return true;
    return false;
}

/* The adapter may have been trained on the language model alone, or inside its multimodal wrapper. */
static void find_prefixes(struct finder *finder)
{
    const char *const prefixes[] = {"model.language_model.", "language_model.model.", "language_model.",
                                    finder->config->spec.style->prefix, "model."};
    finder->wrapper = finder->prefix = "";
    finder->wrapper = has_prefix(finder, WRAPPER) ? WRAPPER : "";
    for (size_t i = COUNT_OF(prefixes); i-- > 0;)
        if (has_prefix(finder, prefixes[i]))
            finder->prefix = prefixes[i];
    finder->head_prefix = has_prefix(finder, "language_model.lm_head.") ? "language_model." : "";
}

/* Spelling 0 is the slice's own, and each further one has one of the style's renames. False if that does not apply. */
static bool spell(const struct finder *finder, int32_t weight, const char *name, size_t spelling,
                  struct base_tensor *base)
{
    const struct checkpoint_style *style = finder->config->spec.style;
    const char *from = spelling ? style->renames[spelling - 1].from : "", *at = from ? strstr(name, from) : NULL;
    if (!at)
        return false;
    snprintf(base->name, sizeof base->name, "%s%.*s%s%s",
             weight == finder->config->built.head ? finder->head_prefix : finder->prefix, (int)(at - name), name,
             spelling ? style->renames[spelling - 1].to : "", at + strlen(from));
    const char *dot = strrchr(base->name, '.');
    base->n_module = dot ? (int)(dot - base->name) : 0;
    base->leaf = dot ? dot + 1 : base->name;
    return true;
}

static const struct stored_tensor *find_beside(const struct finder *finder, const struct base_tensor *base,
                                               const char *nesting, const char *ending)
{
    char name[2 * NAME_SIZE];
    snprintf(name, sizeof name, "%s%.*s.%s%s", finder->wrapper, base->n_module, base->name, nesting, ending);
    return checkpoint_find(finder->file, name);
}

static void claim(struct finder *finder, const struct stored_tensor *tensor)
{
    finder->claimed[tensor - finder->file->tensors.items] = true;
}

/* Leaves both NULL if the adapter has neither. */
static void find_factors(const struct finder *finder, const struct base_tensor *base, bool is_table,
                         struct adapter_target *target)
{
    const char *nesting = "";
    if (strcmp(base->leaf, "weight") != 0) {
        if (!adapter_settings_targets(finder->settings, base->name))
            return;
        if (!starts_with(base->leaf, "down") && find_beside(finder, base, "base_layer.", "lora_A.weight"))
            nesting = "base_layer.";
    }
    target->a = find_beside(finder, base, nesting, is_table ? "lora_embedding_A" : "lora_A.weight");
    target->b = find_beside(finder, base, nesting, is_table ? "lora_embedding_B" : "lora_B.weight");
}

static bool check_factor(const struct finder *finder, const struct stored_tensor *tensor, int64_t n_rows,
                         int64_t n_columns)
{
    if (!tensor->loadable)
        return fail_as(finder->error, ERROR_INVALID, "tensor %s is %s: only F32, F16 and BF16 are supported",
                       tensor->name, tensor->type_name);
    if (tensor->rank != 2)
        return fail_as(finder->error, ERROR_INVALID, "tensor %s must have 2 dimensions", tensor->name);
    return (tensor->dims[0] == n_rows && tensor->dims[1] == n_columns) ||
           fail_as(finder->error, ERROR_INVALID,
                   "tensor %s has shape [%lld, %lld], but the served model and a rank of %d imply [%lld, %lld]",
                   tensor->name, (long long)tensor->dims[0], (long long)tensor->dims[1], finder->scaling.rank,
                   (long long)n_rows, (long long)n_columns);
}

/* PEFT's patterns see a parameter's name, or else its module's. */
static bool find_scaling(struct finder *finder, struct base_tensor base, const struct slice *slice,
                         const struct stored_tensor *a)
{
    if (finder->scaled == a)
        return true;
    bool is_parameter = adapter_settings_targets(finder->settings, base.name);
    if (is_parameter && slice->picks_columns && !slice->n_stacked)
        return fail_as(finder->error, ERROR_INVALID, "target_parameters has %s: put its module in target_modules",
                       base.name);
    if (!is_parameter)
        base.name[base.n_module] = '\0';
    if (!adapter_settings_scaling(finder->settings, base.name, &finder->scaling, finder->error))
        return false;
    finder->scaled = a;
    return finder->scaling.rank <= finder->max_rank ||
           fail_as(finder->error, ERROR_INVALID, "%s has a rank of %d, and --max-lora-rank is %d", base.name,
                   finder->scaling.rank, finder->max_rank);
}

static bool is_table(const struct program *program, int32_t weight)
{
    for (const struct op *op = program->op; op < program->op + program->n_ops; op++)
        if (op->kind == OP_EMBED && (op->embed.tokens == weight || op->embed.positions == weight))
            return true;
    return false;
}

/* `term` has its weight and outputs. To PEFT an embedding is a module whose inputs are the tokens. */
static bool add_target(struct finder *finder, const struct base_tensor *base, const struct weight_source *source,
                       const struct slice *slice, struct low_rank_term term, bool of_table,
                       struct adapter_target target)
{
    if (!target.a || !target.b)
        return fail_as(finder->error, ERROR_INVALID, "tensor %s lacks its %s", (target.a ? target.a : target.b)->name,
                       target.a ? "B" : "A");
    bool outputs_are_columns = of_table || slice->picks_columns;
    int32_t n_outputs = outputs_are_columns ? slice->n_columns : slice->n_rows;
    target.n_stacked = MAX(slice->n_stacked, 1);
    target.index = slice->index;
    target.n_inputs = outputs_are_columns ? slice->n_rows : slice->n_columns;
    target.outputs = of_table ? pick_range(0, n_outputs) : slice->pick;
    target.is_transposed = outputs_are_columns != source->is_input_major;
    if (!find_scaling(finder, *base, slice, target.a))
        return false;
    int64_t n_ranks = (int64_t)target.n_stacked * finder->scaling.rank;
    if (!check_factor(finder, target.a, n_ranks, target.n_inputs) ||
        !check_factor(finder, target.b, n_outputs, n_ranks))
        return false;
    claim(finder, target.a);
    claim(finder, target.b);
    term.rank = finder->scaling.rank;
    term.scale = finder->scaling.scale;
    finder->targets->term[finder->targets->count] = term;
    finder->targets->target[finder->targets->count++] = target;
    return true;
}

/* Under the first of its names that the adapter uses. */
static bool find_part(struct finder *finder, int32_t part, struct low_rank_term term, bool of_table)
{
    const struct model_config *config = finder->config;
    for (const struct weight_source *source = &config->built.source[term.weight]; source; source = source->otherwise)
        for (size_t spelling = 0; spelling <= COUNT_OF(config->spec.style->renames); spelling++) {
            struct base_tensor base;
            struct adapter_target target = {0};
            if (spell(finder, term.weight, source->part[part].name, spelling, &base))
                find_factors(finder, &base, of_table, &target);
            if (target.a || target.b)
                return add_target(finder, &base, source, &source->part[part], term, of_table, target);
        }
    return true;
}

static bool find_matrix(struct finder *finder, int32_t weight)
{
    const struct built_model *built = &finder->config->built;
    const struct weight_source *source = &built->source[weight];
    struct low_rank_term term = {.weight = weight, .is_precise = source->is_precise};
    bool of_table = !source->otherwise && !source->part[0].n_stacked && is_table(&built->program, weight);
    for (int32_t i = 0; i < source->n_parts; i++, term.first_output += term.n_outputs) {
        term.n_outputs = source->is_input_major ? slice_columns(&source->part[i]) : slice_rows(&source->part[i]);
        if (!find_part(finder, i, term, of_table))
            return false;
    }
    return true;
}

static struct saved_table find_saved_table(struct finder *finder, int32_t weight)
{
    struct saved_table table = {.original = finder->config->built.source[weight].part};
    struct base_tensor base;
    for (size_t spelling = 0; !table.copy && spelling <= COUNT_OF(finder->config->spec.style->renames); spelling++)
        if (spell(finder, weight, table.original->name, spelling, &base) &&
            !(table.copy = find_beside(finder, &base, "base_layer.", "weight")))
            table.copy = find_beside(finder, &base, "", "weight");
    if (table.copy)
        claim(finder, table.copy);
    return table;
}

/* Whether it adapts a module that the model has but never runs. */
static bool is_unused(const struct checkpoint_style *style, const char *name)
{
    const char *factor = strstr(name, ".lora_");
    char base[2 * NAME_SIZE];
    size_t length = factor ? (size_t)snprintf(base, sizeof base, "%.*s.weight", (int)(factor - name), name) : 0;
    for (size_t i = 0; length < sizeof base && i < COUNT_OF(style->unused) && style->unused[i]; i++)
        if (length >= strlen(style->unused[i]) &&
            strcmp(base + length - strlen(style->unused[i]), style->unused[i]) == 0)
            return true;
    return false;
}

static bool check_all_claimed(const struct finder *finder)
{
    const struct tensor_list *tensors = &finder->file->tensors;
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].name, *inner = name + (starts_with(name, WRAPPER) ? strlen(WRAPPER) : 0);
        if (!finder->claimed[i] && !tensor_is_skipped(inner) && !is_unused(finder->config->spec.style, name))
            return fail_as(finder->error, ERROR_INVALID,
                           "tensor %.200s is no LoRA factor of a linear layer or an embedding of the served %s model",
                           name, finder->config->model_type);
    }
    return finder->targets->count > 0 || fail_as(finder->error, ERROR_INVALID, "it adapts nothing in the served model");
}

bool adapter_targets_find(const struct model_config *config, const struct checkpoint *file,
                          struct adapter_settings *settings, int32_t max_rank, struct arena *arena,
                          struct adapter_targets *targets, struct error *error)
{
    const struct program *program = &config->built.program;
    size_t most = (size_t)program->n_weights * MATRIX_MAX_PARTS;
    *targets = (struct adapter_targets){
        .term = arena_alloc(arena, most, sizeof *targets->term),
        .target = arena_alloc(arena, most, sizeof *targets->target),
    };
    struct finder finder = {
        .config = config,
        .file = file,
        .settings = settings,
        .max_rank = max_rank,
        .claimed = arena_alloc(arena, file->tensors.count, sizeof(bool)),
        .targets = targets,
        .error = error,
    };
    if (!targets->term || !targets->target || !finder.claimed)
        return fail_no_memory(error);
    find_prefixes(&finder);
    for (int32_t i = 1; i <= program->n_weights; i++)
        if (program->weight[i].n_inputs > 0 && !find_matrix(&finder, i))
            return false;
    targets->table[0] = find_saved_table(&finder, config->built.tokens);
    targets->table[1] = find_saved_table(&finder, config->built.head);
    return check_all_claimed(&finder);
}
