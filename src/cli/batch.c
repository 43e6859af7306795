/* tombola batch: answers a file of requests. This file settles everything that a record could otherwise take from the
 * machine or the moment, and batch/ does the work. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cli/batch/run.h"
#include "cli/command.h"
#include "cli/session.h"
#include "server/fields/bounds.h"

#define DEFAULT_DATE "2026-01-01"

enum { DEFAULT_MEMORY_MIB = 1024, MAX_SHARDS = 1000000 };

struct job {
    struct options *options;
    int32_t shard, n_shards;
    int64_t date; /* Unix time */
    struct run_plan plan;
};

static volatile sig_atomic_t is_interrupted;

static void note_interruption(int signal)
{
    (void)signal;
    is_interrupted = true;
}

/* A second one ends the process, which harms the output no more than kill -9 does. */
static void catch_signals(void)
{
    struct sigaction once = {.sa_handler = note_interruption, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

static bool read_shard(const char *text, struct job *job, struct error *error)
{
    char *slash, *end = NULL;
    long index = strtol(text, &slash, 10), count = slash != text && *slash == '/' ? strtol(slash + 1, &end, 10) : 0;
    if (!end || *end || index < 0 || index >= count || count > MAX_SHARDS)
        return fail_as(error, ERROR_INVALID, "--shard takes I/N, where I counts from 0 to N - 1, and not \"%s\"", text);
    job->shard = (int32_t)index;
    job->n_shards = (int32_t)count;
    return true;
}

static bool read_date(const char *text, int64_t *time, struct error *error)
{
    struct tm date = {0};
    const char *end = strptime(text, "%Y-%m-%d", &date);
    int day = date.tm_mday;
    *time = timegm(&date);
    return (end && !*end && *time > 0 && date.tm_mday == day) ||
           fail_as(error, ERROR_INVALID, "--date takes a day after 1970-01-01, as YYYY-MM-DD, and not \"%s\"", text);
}

static bool read_flags(const struct batch_options *own, struct job *job, struct error *error)
{
    if (!own->input || !own->output)
        return fail_as(error, ERROR_INVALID, "name both files: tombola batch MODEL -i requests.jsonl -o results.jsonl");
    if (own->overwrites && own->n_to_verify)
        return fail_as(error, ERROR_INVALID, "--verify writes nothing, so it does not go with --overwrite");
    return read_shard(own->shard ? own->shard : "0/1", job, error) &&
           read_date(own->date ? own->date : DEFAULT_DATE, &job->date, error);
}

static bool check_flags(const struct options *options, struct error *error)
{
    return read_flags(&options->batch, &(struct job){0}, error);
}

/* Neither a template's time zone nor the limits that refuse a request may follow the machine. */
static bool fix_limits(struct options *options, struct error *error)
{
    if (options->server.max_memory_mib == 0)
        options->server.max_memory_mib = DEFAULT_MEMORY_MIB;
    options->server.max_live_choices = LARGEST_DEFAULT_BATCH;
    options->limits.max_queue = INT32_MAX;
    if (setenv("TZ", "UTC0", true) != 0)
        return fail_no_memory(error);
    tzset();
    return true;
}

static bool hash_settings(const struct session *session, uint64_t *hash, struct error *error)
{
    const struct server_options *options = session->options;
    struct buffer facts = {0};
    buffer_printf(&facts, "%" PRId64 " %d %d %d %d %s", options->fixed_time, engine_info(session->engine)->max_logprobs,
                  options->max_memory_mib, options->returns_sampling_mask, options->returns_routed_experts,
                  options->model_name);
    for (int32_t i = 0; i < options->other_names.count; i++)
        buffer_printf(&facts, "\n%s", options->other_names.text[i]);
    *hash = XXH3_64bits(facts.data, facts.length);
    bool ok = !facts.failed || fail_no_memory(error);
    buffer_free(&facts);
    return ok;
}

static bool check_cache(struct engine *engine, struct error *error)
{
    int64_t n_tokens = engine_stats(engine).n_blocks * KV_BLOCK_TOKENS;
    int32_t context = engine_info(engine)->max_model_len;
    return n_tokens >= context ||
           fail_as(error, ERROR_INVALID,
                   "the KV cache holds %" PRId64 " tokens of a context of %d, so long replies would depend on this "
                   "machine's memory: give a --max-model-len that fits",
                   n_tokens, context);
}

static bool run_loaded(const struct session *session, void *context, struct error *error)
{
    struct job *job = context;
    struct pipeline_setup *pipeline = &job->plan.pipeline;
    int32_t n_seats = job->options->limits.max_num_seqs;
    *pipeline = (struct pipeline_setup){
        .server = session->server,
        .engine = session->engine,
        .width = 2 * (n_seats > 0 ? n_seats : LARGEST_DEFAULT_BATCH),
        .seed = MAX(job->options->seed, 0),
    };
    catch_signals();
    if (check_cache(session->engine, error) && hash_settings(session, &pipeline->settings, error) &&
        (!job->options->batch.overwrites || results_empty(job->plan.results, error)) && run_batch(&job->plan, error))
        return true;
    return is_interrupted && fail_as(error, ERROR_UNAVAILABLE, "interrupted before the end");
}

static bool choose_part(struct job *job, struct error *error)
{
    struct run_plan *plan = &job->plan;
    struct stat status;
    if (fstat(plan->input->fd, &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
        plan->n_lines = -1;
        return (job->n_shards == 1 && (plan->n_to_verify == 0 || plan->n_to_verify == VERIFY_ALL)) ||
               fail_as(error, ERROR_INVALID, "--shard and --verify N count the lines first, so %s must be a file",
                       plan->input->name);
    }
    int64_t count;
    if (!lines_count(plan->input, &count, error))
        return false;
    plan->n_before = count * job->shard / job->n_shards;
    plan->n_lines = count * (job->shard + 1) / job->n_shards - plan->n_before;
    return true;
}

static bool run_input(struct job *job, struct error *error)
{
    const struct batch_options *own = &job->options->batch;
    if (!choose_part(job, error))
        return false;
    struct results results;
    job->plan.results = &results;
    enum results_use use = own->n_to_verify ? RESULTS_READ : own->overwrites ? RESULTS_REPLACE : RESULTS_CONTINUE;
    bool ok = results_open(&results, own->output, use, job->plan.input->fd, error) &&
              session_run(job->options, (struct session_user){.run = run_loaded, .context = job}, error);
    results_close(&results);
    job->plan.results = NULL;
    return ok;
}

static bool batch(struct options *options, struct error *error)
{
    struct job job = {.options = options};
    if (!read_flags(&options->batch, &job, error) || !fix_limits(options, error))
        return false;
    options->server.fixed_time = job.date;
    const char *path = options->batch.input;
    bool is_standard = strcmp(path, "-") == 0;
    struct lines input = {
        .fd = is_standard ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC),
        .name = is_standard ? "standard input" : path,
        .max_bytes = MAX_BODY_BYTES,
    };
    if (input.fd < 0)
        return fail_as(error, ERROR_INVALID, "cannot open %s: %s", input.name, strerror(errno));
    job.plan = (struct run_plan){
        .input = &input,
        .n_to_verify = options->batch.n_to_verify,
        .may_draw = strcmp(options->log_format, "text") == 0,
        .is_interrupted = &is_interrupted,
    };
    bool ok = run_input(&job, error);
    lines_free(&input);
    close(input.fd);
    return ok;
}

const struct command batch_command = {
    .name = "batch",
    .alias = "run-batch",
    .operands = "MODEL -i FILE -o FILE",
    .summary = "Answers a file of requests, and continues an output that was cut short.",
    .check = check_flags,
    .run = batch,
};
