#include "cli/batch/run.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "cli/batch/progress.h"

enum { MAX_LOGGED_FAILURES = 20, IDLE_MILLISECONDS = 100 };

struct run {
    const struct run_plan *plan;
    struct pipeline *pipeline;
    struct progress progress;
    int64_t n_read; /* of this part's lines */
    bool has_read_all;
    int64_t n_kept, n_delivered, n_failed, n_with_ignored_fields;

    /* To verify. */
    struct line record; /* the next one of the output */
    int64_t n_chosen, n_faults;
    unsigned short dice[3];
};

static bool check_not_interrupted(const struct run *run, struct error *error)
{
    return !*run->plan->is_interrupted || fail_as(error, ERROR_UNAVAILABLE, "interrupted");
}

/* Leaves the item zeroed at the end of the part. */
static bool read_item(struct run *run, struct item *item, struct error *error)
{
    const struct run_plan *plan = run->plan;
    struct line line = {0};
    *item = (struct item){0};
    if (!check_not_interrupted(run, error))
        return false;
    if (run->n_read != plan->n_lines) {
        do {
            if (!lines_next(plan->input, &line, error))
                return false;
        } while (line.number > 0 && line.number <= plan->n_before);
    }
    run->has_read_all = line.number == 0;
    if (run->has_read_all)
        return run->n_read >= plan->n_lines ||
               fail_as(error, ERROR_INVALID, "%s has become shorter while it was being read", plan->input->name);
    run->n_read++;
    return item_read(line, plan->pipeline.seed, item, error);
}

/* For an error from record.h. */
static bool blame_record(int64_t place, struct error *error)
{
    return error->kind == ERROR_INVALID &&
           fail_as(error, ERROR_INVALID, "the record on its line %" PRId64 " %s", place, error->message);
}

static bool check_provenance(struct run *run, const struct stamp *stamp, const struct item *item, struct error *error)
{
    struct provenance provenance;
    return pipeline_provenance(run->pipeline, item, &provenance, error) &&
           stamp_check_provenance(stamp, &provenance, error);
}

/* Writing. */

static bool fail_too_long(const struct run *run, struct error *error)
{
    fail_as(error, ERROR_INVALID, "it holds more than the %" PRId64 " records that are due", run->n_read);
    return results_refuse(run->plan->results, error);
}

static bool keep_record(struct run *run, struct line record, struct error *error)
{
    struct item item;
    struct stamp stamp;
    bool ok = read_item(run, &item, error) && (item.number > 0 || fail_too_long(run, error));
    if (ok && !(record_read(record.text, &stamp, error) && stamp_check_line(&stamp, &item, error) &&
                check_provenance(run, &stamp, &item, error))) {
        blame_record(record.place, error);
        ok = results_refuse(run->plan->results, error);
    }
    run->n_kept += ok;
    item_free(&item);
    return ok;
}

static bool keep_earlier_records(struct run *run, struct error *error)
{
    struct results *results = run->plan->results;
    for (;;) {
        struct line record;
        if (!lines_next(&results->earlier, &record, error))
            return false;
        if (record.number == 0 || record.unfinished.length > 0) {
            if (record.number > 0)
                buffer_append(&results->torn, record.unfinished.data, record.unfinished.length);
            lines_free(&results->earlier);
            return !results->torn.failed || fail_no_memory(error);
        }
        if (!keep_record(run, record, error))
            return false;
    }
}

static bool write_answer(struct run *run, const struct answer *answer, struct error *error)
{
    if (!results_append(run->plan->results, buffer_str(&answer->record), error))
        return false;
    const char *name = run->plan->input->name;
    if (answer->failure.kind != ERROR_NONE && run->n_failed++ < MAX_LOGGED_FAILURES) {
        progress_clear(&run->progress);
        log_warning("%s:%" PRId64 ": %s", name, answer->item.place, answer->failure.message);
    }
    if (answer->has_ignored_fields && run->n_with_ignored_fields++ == 0) {
        progress_clear(&run->progress);
        log_warning("%s:%" PRId64 ": unknown fields were ignored. Each such record names them in response.headers",
                    name, answer->item.place);
    }
    return true;
}

/* Verifying. Every stamp is checked, and the chosen records are computed again. */

static void report(struct run *run, int64_t place, const struct item *item, const char *fault)
{
    struct str custom_id = item ? buffer_str(&item->custom_id) : str_from("");
    run->n_faults++;
    progress_clear(&run->progress);
    log_error("%s:%" PRId64 ": the record%s%.200s %s", run->plan->results->earlier.name, place,
              custom_id.length > 0 ? " of " : "", custom_id.data, fault);
}

static bool next_record(struct run *run, struct error *error)
{
    return lines_next(&run->plan->results->earlier, &run->record, error);
}

/* Selection sampling (Knuth's Algorithm S): every set of that size is as likely as any other. */
static bool is_chosen(struct run *run)
{
    const struct run_plan *plan = run->plan;
    double n_left = (double)(plan->n_lines - run->n_read + 1), n_wanted = (double)(plan->n_to_verify - run->n_chosen);
    bool chooses = plan->n_to_verify == VERIFY_ALL || erand48(run->dice) * n_left < n_wanted;
    run->n_chosen += chooses;
    return chooses;
}

/* Goes by the records' numbers, so that one which is missing or repeated does not make all that follow wrong. */
static bool verify_item(struct run *run, struct item *item, struct error *error)
{
    const struct line *record = &run->record;
    struct stamp stamp;
    bool is_sound = false;
    while (record->number > 0 && (is_sound = record_read(record->text, &stamp, error)) && stamp.number < item->number) {
        report(run, record->place, NULL, "is out of place");
        if (!next_record(run, error))
            return false;
    }
    if (record->number == 0) {
        run->has_read_all = true;
        report(run, run->plan->results->earlier.n_places, item, "is missing, with all that follow");
        return true;
    }
    if (is_sound && stamp.number > item->number) {
        report(run, record->place, item, "is missing");
        return true;
    }
    if (!is_sound || !stamp_check_line(&stamp, item, error)) {
        if (error->kind != ERROR_INVALID)
            return false;
        report(run, record->place, item, error->message);
    } else if (!check_provenance(run, &stamp, item, error)) {
        blame_record(record->place, error);
        return fail_within(error, "cannot verify %s", run->plan->results->earlier.name);
    } else if (is_chosen(run)) {
        struct expectation expected = {record->place, XXH3_128bits(record->text.data, record->text.length)};
        if (!pipeline_add(run->pipeline, item, expected, error))
            return false;
    }
    return next_record(run, error);
}

static void compare_answer(struct run *run, const struct answer *answer)
{
    if (!XXH128_isEqual(answer->expected.hash, XXH3_128bits(answer->record.data, answer->record.length - 1)))
        report(run, answer->expected.place, &answer->item, "differs from what the model gives");
}

/* Both. */

static bool fill(struct run *run, struct error *error)
{
    bool ok = true;
    while (ok && !run->has_read_all && pipeline_has_room(run->pipeline) &&
           lines_have_more(run->plan->input, pipeline_is_empty(run->pipeline) ? IDLE_MILLISECONDS : 0)) {
        struct item item;
        ok = read_item(run, &item, error);
        if (ok && item.number > 0)
            ok = run->plan->n_to_verify ? verify_item(run, &item, error)
                                        : pipeline_add(run->pipeline, &item, (struct expectation){0}, error);
        item_free(&item);
    }
    return ok;
}

static bool deliver(struct run *run, struct error *error)
{
    for (const struct answer *answer; (answer = pipeline_answer(run->pipeline)); pipeline_drop_answer(run->pipeline)) {
        if (run->plan->n_to_verify)
            compare_answer(run, answer);
        else if (!write_answer(run, answer, error))
            return false;
        run->n_delivered++;
    }
    return true;
}

static bool pump(struct run *run, int64_t n_in_all, struct error *error)
{
    run->progress = progress_begin(run->plan->may_draw, run->n_kept, n_in_all);
    bool ok = true;
    while (ok && !(run->has_read_all && pipeline_is_empty(run->pipeline))) {
        ok = check_not_interrupted(run, error) && fill(run, error) && pipeline_advance(run->pipeline, error) &&
             deliver(run, error);
        progress_show(&run->progress, pipeline_count_answered(run->pipeline),
                      engine_stats(run->plan->pipeline.engine).n_generated_tokens);
    }
    progress_clear(&run->progress);
    return ok;
}

static bool write_rest(struct run *run, struct error *error)
{
    struct results *results = run->plan->results;
    if (!keep_earlier_records(run, error))
        return false;
    if (run->n_kept > 0)
        log_info("keeping the %" PRId64 " records that %s holds", run->n_kept, results->earlier.name);
    bool ok = pump(run, run->plan->n_lines, error) && (results->torn.length == 0 || fail_too_long(run, error)) &&
              results_sync(results, error);
    log_info("wrote %" PRId64 " records to %s in %.1f s, of which %" PRId64 " are errors", run->n_delivered,
             results->earlier.name, clock_seconds() - run->progress.began, run->n_failed);
    return ok;
}

static bool verify(struct run *run, struct error *error)
{
    const struct run_plan *plan = run->plan;
    const char *name = plan->results->earlier.name;
    double now = clock_seconds();
    memcpy(run->dice, &now, sizeof run->dice);
    if (!next_record(run, error) || !pump(run, MIN(plan->n_lines, plan->n_to_verify), error))
        return false;
    if (run->record.number > 0)
        report(run, run->record.place, NULL, "is one more than the input has, as are all that follow");
    log_info("checked the stamps of %" PRId64 " records, and computed %" PRId64 " of them again", run->n_read,
             run->n_delivered);
    return run->n_faults == 0 ||
           fail_as(error, ERROR_INVALID, "%s is not what its input gives (faults: %" PRId64 ")", name, run->n_faults);
}

bool run_batch(const struct run_plan *plan, struct error *error)
{
    struct run run = {.plan = plan, .pipeline = pipeline_start(plan->pipeline, error)};
    bool ok = run.pipeline && (plan->n_to_verify ? verify(&run, error) : write_rest(&run, error));
    pipeline_free(run.pipeline);
    return ok;
}
