/* Captures the forward pass once for each padded shape of step, and replays it. */
#include <stdlib.h>

#include "kernels/cuda/state.h"

bool graphs_open(struct graphs *graphs, const struct step_limits *limits, struct error *error)
{
    int32_t count = (bucket_for(limits->max_tokens).index + 1) * GRAPHS_PER_BUCKET;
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

static bool run_pass(struct cuda_backend *cuda, bool wants_head, struct error *error)
{
    cuda->pass = (struct pass){.wants_head = wants_head, .ok = true, .error = error};
    cuda->graphs.forward(cuda->graphs.model, &cuda->base);
    return cuda->pass.ok;
}

static bool capture_body(struct cuda_backend *cuda, cudaGraphExec_t *body, struct error *error)
{
    const char *action = "capturing a graph";
    if (!cuda_ok(cudaStreamBeginCapture(cuda->gpu.stream, cudaStreamCaptureModeThreadLocal), action, error))
        return false;
    bool ok = run_pass(cuda, false, error);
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

bool graphs_forward(struct cuda_backend *cuda, forward_fn *forward, const void *model, struct error *error)
{
    struct graphs *graphs = &cuda->graphs;
    const struct batch *batch = &cuda->batch;
    if (graphs->forward != forward || graphs->model != model) {
        graphs_drop(graphs);
        graphs->forward = forward;
        graphs->model = model;
    }
    cudaGraphExec_t *body =
        &graphs->body[batch->bucket.index * GRAPHS_PER_BUCKET + 2 * batch->has_wide + batch->has_narrow];
    return (*body || capture_body(cuda, body, error)) &&
           cuda_ok(cudaGraphLaunch(*body, cuda->gpu.stream), "launching a graph", error) &&
           (batch->n_logits == 0 || run_pass(cuda, true, error));
}
