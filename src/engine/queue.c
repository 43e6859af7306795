/* First come, first served: a request starts all of its choices before the next starts any. A choice is made only when
 * it has a seat, so a request for thousands holds the memory of no more than one batch of them. */
#include "engine/queue.h"

void queue_init(struct queue *queue)
{
    *queue = (struct queue){0};
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->started);
}

void queue_add(struct queue *queue, struct submission *submission)
{
    TAILQ_INSERT_TAIL(&queue->waiting, submission, link);
    queue->n_waiting++;
    queue->n_waiting_choices += submission->n_choices;
}

static bool has_choices_to_start(const struct submission *submission)
{
    return submission->n_started < submission->n_choices && !request_has_failed(submission->request);
}

static void free_spent(struct queue *queue)
{
    for (struct submission *submission = TAILQ_FIRST(&queue->started), *next; submission; submission = next) {
        next = TAILQ_NEXT(submission, link);
        if (submission->n_live == 0) {
            TAILQ_REMOVE(&queue->started, submission, link);
            submission_free(submission);
        }
    }
}

void queue_feed_batch(struct queue *queue, struct batch *batch, bool holds_new,
                      const char fingerprint[FINGERPRINT_SIZE])
{
    /* To the end even of a full batch, so that a cancelled request leaves the queue at once. */
    for (struct submission *submission = TAILQ_FIRST(&queue->waiting), *next; submission; submission = next) {
        next = TAILQ_NEXT(submission, link);
        bool is_held = holds_new && submission->n_started == 0;
        while (!is_held && has_choices_to_start(submission) && batch_free_seats(batch) > 0) {
            if (submission->n_started == 0)
                memcpy(submission->request->fingerprint, fingerprint, FINGERPRINT_SIZE);
            batch_start_choice(batch, submission);
            queue->n_waiting_choices--;
        }
        if (has_choices_to_start(submission))
            continue;
        TAILQ_REMOVE(&queue->waiting, submission, link);
        TAILQ_INSERT_TAIL(&queue->started, submission, link);
        queue->n_waiting--;
        queue->n_waiting_choices -= submission->n_choices - submission->n_started;
    }
    free_spent(queue);
}

void queue_fail_all(struct queue *queue, const struct error *error)
{
    const struct submission_list *lists[] = {&queue->started, &queue->waiting};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (struct submission *each = TAILQ_FIRST(lists[i]); each; each = TAILQ_NEXT(each, link))
            request_fail(each->request, error);
}
