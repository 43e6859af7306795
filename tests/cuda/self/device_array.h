/* cmocka for C++, and device memory that frees itself. */
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <vector>

#include "cuda/doubles.h"
#include "kernels/cuda/device/launch.cuh"

extern "C" {
#include "support/unit.h"
}

#define assert_ok(call) assert_int_equal(call, 0)

template <typename T> struct DeviceArray {
    T *data = nullptr;
    size_t count;

    explicit DeviceArray(size_t length) : count(length)
    {
        assert_ok(cudaMalloc((void **)&data, count * sizeof(T)));
    }

    explicit DeviceArray(const std::vector<T> &values) : DeviceArray(values.size())
    {
        assert_ok(cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice));
    }

    DeviceArray(const DeviceArray &) = delete;

    ~DeviceArray()
    {
        cudaFree(data);
    }

    std::vector<T> read() const
    {
        std::vector<T> values(count);
        assert_ok(cudaMemcpy(values.data(), data, count * sizeof(T), cudaMemcpyDeviceToHost));
        return values;
    }
};

inline void assert_mentions(const std::string &text, const char *part)
{
    if (text.find(part) == std::string::npos)
        fail_msg("\"%s\" is not in: %s", part, text.c_str());
}
