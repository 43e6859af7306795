#include "device.h"

#include "base/log.h"

struct backend *device_open(const char *device, const struct backend_config *config, struct error *error)
{
    if (strncmp(device, "cuda", 4) == 0) {
        fail_as(error, ERROR_INVALID, "--device %s: this build has no CUDA back end", device);
        return NULL;
    }
    if (strcmp(device, "auto") == 0)
        log_info("using the CPU: this build has no CUDA back end");
    return cpu_backend_open(config, error);
}
