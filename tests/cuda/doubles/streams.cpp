/* Streams, events and graphs. Work runs as late as CUDA allows: only when the host waits for it. */
#include <unistd.h>

#include <chrono>
#include <deque>
#include <vector>

#include "cuda/doubles/runtime.h"

using doubles::Work;

struct CUgraph_st {
    std::vector<Work> nodes; /* in the order of their capture, which respects every dependency */
};

struct CUgraphExec_st : CUgraph_st {
};

namespace
{

struct Capture : CUgraph_st {
    cudaStream_t origin;
    bool spoiled = false;
};

} // namespace

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {
    bool blocking = true; /* it and the default stream wait for each other */
    std::deque<Work> queue;
    uint64_t n_done = 0;
    std::shared_ptr<Capture> capture;

    uint64_t end() const
    {
        return n_done + queue.size();
    }

    void run_until(uint64_t position)
    {
        while (n_done < position && !queue.empty()) {
            Work work = std::move(queue.front());
            queue.pop_front();
            n_done++;
            if (!doubles::device().fault)
                work();
        }
    }

    void wait_for(CUstream_st &other, uint64_t position)
    {
        if (other.n_done < position && &other != this)
            queue.emplace_back([stream = other.shared_from_this(), position] { stream->run_until(position); });
    }
};

struct CUevent_st {
    std::shared_ptr<CUstream_st> stream; /* where it was last recorded */
    uint64_t position = 0;
    std::shared_ptr<Capture> capture; /* if that was during one */
    bool timed = true;
    std::chrono::steady_clock::time_point time;
};

namespace doubles
{

namespace
{

using Streams = Handles<CUstream_st>;
using Events = Handles<CUevent_st>;

CUstream_st &default_stream()
{
    static auto &stream = *new std::shared_ptr<CUstream_st>(std::make_shared<CUstream_st>());
    return *stream;
}

CUstream_st *find_stream(cudaStream_t handle)
{
    return handle ? Streams::find(handle).get() : &default_stream();
}

cudaError_t bad_handle(const char *kind)
{
    return complain(cudaErrorInvalidResourceHandle, std::string("not a live ") + kind);
}

void join_default_stream(CUstream_st &stream)
{
    CUstream_st &legacy = default_stream();
    if (&stream != &legacy) {
        if (stream.blocking)
            stream.wait_for(legacy, legacy.end());
        return;
    }
    for (const auto &[handle, other] : Streams::all())
        if (other->blocking)
            legacy.wait_for(*other, other->end());
}

cudaError_t finish(CUstream_st &stream, uint64_t position)
{
    if (stream.n_done < position) {
        DeviceAccess access;
        stream.run_until(position);
        if (is_overrun())
            device().fault = complain(cudaErrorIllegalAddress, "a write outside an allocation");
    }
    return fail(device().fault);
}

void count_sync()
{
    Device &d = device();
    if (++d.counts.syncs == d.setup.failing_sync || (d.setup.fault_file && access(d.setup.fault_file, F_OK) == 0))
        d.fault = cudaErrorLaunchFailure;
}

template <typename Object> cudaError_t create(const Call &call, Object **handle)
{
    if (call.status)
        return call.status;
    Object *object = Handles<Object>::create();
    if (!object)
        return fail(cudaErrorMemoryAllocation);
    *handle = object;
    return cudaSuccess;
}

template <typename Object> cudaError_t destroy(Object *handle, const char *kind)
{
    Call call;
    return Handles<Object>::destroy(handle) ? call.status : bad_handle(kind);
}

} // namespace

cudaError_t enqueue(cudaStream_t handle, const Work &work)
{
    CUstream_st *stream = find_stream(handle);
    if (!stream)
        return bad_handle("stream");
    if (stream->capture) {
        stream->capture->nodes.push_back(work);
        return stream->capture->spoiled ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
    }
    if (cudaError_t error = handle ? cudaSuccess : forbid_during_capture("work on the default stream"))
        return error;
    join_default_stream(*stream);
    stream->queue.push_back(work);
    return cudaSuccess;
}

bool is_capturing(cudaStream_t handle)
{
    CUstream_st *stream = find_stream(handle);
    return stream && stream->capture;
}

cudaError_t forbid_during_capture(const char *call)
{
    for (const auto &[handle, stream] : Streams::all()) {
        if (stream->capture) {
            stream->capture->spoiled = true;
            return complain(cudaErrorStreamCaptureUnsupported, std::string(call) + " during a graph capture");
        }
    }
    return cudaSuccess;
}

cudaError_t finish_stream(cudaStream_t handle)
{
    CUstream_st *stream = find_stream(handle);
    if (!stream)
        return bad_handle("stream");
    if (cudaError_t error = forbid_during_capture("a synchronisation"))
        return error;
    count_sync();
    if (!handle)
        join_default_stream(*stream);
    return finish(*stream, stream->end());
}

cudaError_t finish_device()
{
    for (const auto &[handle, stream] : Streams::all())
        finish(*stream, stream->end());
    return finish(default_stream(), default_stream().end());
}

void discard_queued_work()
{
    device().fault = cudaErrorLaunchFailure;
    finish_device();
}

} // namespace doubles

using namespace doubles;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    Call call;
    cudaError_t error = create(call, pStream);
    if (!error)
        (*pStream)->blocking = !(flags & cudaStreamNonBlocking);
    return error;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    if (Call call; Streams::find(stream))
        finish(*stream, stream->end());
    return destroy(stream, "stream");
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    Call call;
    return call.status ? call.status : finish_stream(stream);
}

cudaError_t cudaDeviceSynchronize()
{
    Call call;
    if (cudaError_t error = call.status ? call.status : forbid_during_capture("a synchronisation"))
        return error;
    count_sync();
    return finish_device();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    Call call;
    cudaError_t error = create(call, event);
    if (!error)
        (*event)->timed = !(flags & cudaEventDisableTiming);
    return error;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return destroy(event, "event");
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    Call call;
    std::shared_ptr<CUevent_st> live = Events::find(event);
    CUstream_st *where = find_stream(stream);
    if (call.status || !live || !where)
        return call.status ? call.status : bad_handle("event or stream");
    event->capture = where->capture;
    if (event->capture)
        return cudaSuccess;
    cudaError_t error = enqueue(stream, [live] { live->time = std::chrono::steady_clock::now(); });
    event->stream = where->shared_from_this();
    event->position = where->end();
    return error;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    Call call;
    CUstream_st *waiter = find_stream(stream);
    if (call.status || !waiter || !Events::find(event))
        return call.status ? call.status : bad_handle("event or stream");
    if (event->capture && event->capture->origin)
        waiter->capture = event->capture;
    else if (event->capture || (waiter->capture && event->stream))
        return complain(cudaErrorStreamCaptureIsolation, "a wait crosses the bounds of a graph capture");
    else if (event->stream)
        waiter->wait_for(*event->stream, event->position);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    Call call;
    if (call.status || !Events::find(event))
        return call.status ? call.status : bad_handle("event");
    if (event->capture)
        return complain(cudaErrorCapturedEvent, "the host waits for an event that was recorded in a graph capture");
    count_sync();
    return event->stream ? finish(*event->stream, event->position) : fail(device().fault);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    Call call;
    for (cudaEvent_t event : {start, end}) {
        if (!Events::find(event) || !event->timed || !event->stream)
            return bad_handle("event with a time");
        if (event->stream->n_done < event->position)
            return fail(cudaErrorNotReady);
    }
    *ms = std::chrono::duration<float, std::milli>(end->time - start->time).count();
    return call.status;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    Call call;
    if (call.status || !Streams::find(stream))
        return call.status ? call.status : bad_handle("stream of the caller's own, which a capture needs");
    if (stream->capture)
        return complain(cudaErrorIllegalState, "a capture is already under way");
    stream->capture = std::make_shared<Capture>();
    stream->capture->origin = stream;
    device().counts.captures++;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    Call call;
    *pGraph = nullptr;
    if (!Streams::find(stream) || !stream->capture || stream->capture->origin != stream)
        return call.status ? call.status : complain(cudaErrorIllegalState, "no capture began on this stream");
    std::shared_ptr<Capture> capture = stream->capture;
    capture->origin = nullptr;
    for (const auto &[handle, member] : Streams::all())
        if (member->capture == capture)
            member->capture = nullptr;
    cudaError_t error = capture->spoiled ? fail(cudaErrorStreamCaptureInvalidated) : create(call, pGraph);
    if (*pGraph)
        (*pGraph)->nodes = std::move(capture->nodes);
    return error;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long)
{
    Call call;
    cudaError_t error = Handles<CUgraph_st>::find(graph) ? create(call, pGraphExec) : bad_handle("graph");
    if (!error)
        (*pGraphExec)->nodes = graph->nodes;
    return error;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags)
{
    return cudaGraphInstantiate(pGraphExec, graph, flags);
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    Call call;
    return Handles<CUgraphExec_st>::find(graphExec) && find_stream(stream) ? call.status : bad_handle("graph");
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    Call call;
    std::shared_ptr<CUgraphExec_st> live = Handles<CUgraphExec_st>::find(graphExec);
    if (call.status || !live)
        return call.status ? call.status : bad_handle("graph");
    if (is_capturing(stream))
        return forbid_during_capture("a graph launch");
    if (++device().counts.graph_launches == device().setup.failing_graph_launch)
        return enqueue(stream, [] { device().fault = cudaErrorLaunchFailure; });
    return enqueue(stream, [live] {
        for (const Work &node : live->nodes)
            if (!device().fault)
                node();
    });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return destroy(graph, "graph");
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    return destroy(graphExec, "graph");
}
