/* Captures a program's body once for each padded shape of step, and replays it. */
#include <stdlib.h>

#include "kernels/cuda/state.h"

bool graphs_open(struct graphs *graphs, const struct program *program, const struct step_limits *limits,
                 struct error *error)
{
    while (graphs->n_body_ops < program->n_ops &&
           program->value[program->op[graphs->n_body_ops].output].rows == ROWS_OF_TOKENS)
        graphs->n_body_ops++;
    int32_t count = (bucket_for(limits->max_tokens).index + 1) * STEP_KIND_COUNT;
    graphs->body = calloc(count, sizeof *graphs->body);
    graphs->count = graphs->body ? count : 0;
    return graphs->body || fail_no_memory(error);
}

void graphs_drop(struct graphs *graphs)
{
    for (int32_t i = 0; i < graphs->count; i++) {
        if (graphs->body[i])
            cuda_ignore(cudaGraphExecDestroy(graphs->body[i]));
        graphs->body[i] = NULL;
    }
}

void graphs_close(struct graphs *graphs)
{
    graphs_drop(graphs);
    free(graphs->body);
}

static bool capture_body(struct cuda_backend *cuda, cudaGraphExec_t *body, struct error *error)
{
    const char *action = "capturing a graph";
    if (!cuda_ok(cudaStreamBeginCapture(cuda->gpu.stream, cudaStreamCaptureModeThreadLocal), action, error))
        return false;
    bool ok = ops_launch(cuda, 0, cuda->graphs.n_body_ops, error);
    /* A capture that went wrong must be ended too, or the stream stays unusable. */
    cudaGraph_t graph = NULL;
    cudaGraphExec_t instance = NULL;
    cudaError_t ended = cudaStreamEndCapture(cuda->gpu.stream, &graph);
    ok = ok && cuda_ok(ended, action, error) && cuda_ok(cudaGraphInstantiate(&instance, graph, 0), action, error);
    if (graph)
        cuda_ignore(cudaGraphDestroy(graph));
    *body = ok ? instance : NULL;
    return ok;
}

/* For the batch as it is laid out. NULL on failure. */
static cudaGraphExec_t find_body(struct cuda_backend *cuda, struct error *error)
{
    cudaGraphExec_t *body = &cuda->graphs.body[cuda->batch.bucket.index * STEP_KIND_COUNT + cuda->batch.kind];
    if (*body)
        return *body;
    pthread_mutex_lock(&cuda->adapters.capture_lock);
    bool ok = capture_body(cuda, body, error);
    pthread_mutex_unlock(&cuda->adapters.capture_lock);
    return ok ? *body : NULL;
}

bool graphs_capture_all(struct cuda_backend *cuda, struct error *error)
{
    int32_t n_kinds = cuda->batch.max_adapters > 0 ? STEP_KIND_COUNT : STEP_HAS_ADAPTERS;
    for (struct bucket bucket = bucket_for(1); bucket.index * STEP_KIND_COUNT < cuda->graphs.count;
         bucket = bucket_for(bucket.n_rows + 1))
        for (int32_t kind = 0; kind < n_kinds; kind++) {
            batch_pretend(&cuda->batch, bucket, kind);
            if (!find_body(cuda, error))
                return false;
        }
    return true;
}

bool graphs_launch(struct cuda_backend *cuda, struct error *error)
{
    cudaGraphExec_t body = find_body(cuda, error);
    return body && cuda_ok(cudaGraphLaunch(body, cuda->gpu.stream), "launching a graph", error) &&
           ops_launch(cuda, cuda->graphs.n_body_ops, cuda->config.program->n_ops, error);
}
