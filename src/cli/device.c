#include "cli/device.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "kernels/cuda_module.h"

/* Asking the driver's library is cheap; loading the module brings in cuBLAS. */
static bool find_driver(struct error *error)
{
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    if (!driver)
        return fail_as(error, ERROR_SYSTEM, "no NVIDIA driver is installed");
    dlclose(driver);
    return true;
}

/* Leaves in `path` the name that the module has in a folder, which is given as two pieces. */
static bool has_module(char path[PATH_MAX], struct str start, const char *rest)
{
    return snprintf(path, PATH_MAX, "%.*s%s/" CUDA_MODULE_FILE, (int)start.length, start.data, rest) < PATH_MAX &&
           access(path, F_OK) == 0;
}

/* As in a build folder, or in an installed tree wherever that has been put. */
static bool has_module_near_program(char path[PATH_MAX])
{
    char program[PATH_MAX];
    ssize_t length = readlink("/proc/self/exe", program, sizeof program);
    char *slash = length > 0 ? memrchr(program, '/', length) : NULL;
    if (!slash)
        return false;
    struct str folder = {program, slash - program}, bindir = str_from("/" TOMBOLA_BINDIR);
    if (has_module(path, folder, ""))
        return true;
    return folder.length >= bindir.length && memcmp(slash - bindir.length, bindir.data, bindir.length) == 0 &&
           has_module(path, (struct str){program, folder.length - bindir.length}, "/" TOMBOLA_LIBDIR "/tombola");
}

static bool find_module(char path[PATH_MAX], struct error *error)
{
    return has_module_near_program(path) || has_module(path, str_from(TOMBOLA_MODULE_DIR), "") ||
           fail_as(error, ERROR_INVALID, "this build has no CUDA back end: %s is neither beside the program nor in %s",
                   CUDA_MODULE_FILE, TOMBOLA_MODULE_DIR);
}

static struct backend *open_module(const struct cuda_module *module, const struct backend_config *config,
                                   struct error *error)
{
    *module->log = (struct cuda_log){.warning = log_warning, .error = log_error};
    return module->open(config, error);
}

/* The module stays loaded: CUDA has handlers to run at exit. */
static struct backend *open_cuda(const struct backend_config *config, struct error *error)
{
    char path[PATH_MAX];
    if (!find_module(path, error))
        return NULL;
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const struct cuda_module *module = library ? dlsym(library, CUDA_MODULE_SYMBOL) : NULL;
    if (!module)
        fail_as(error, ERROR_SYSTEM, "the CUDA back end did not load: %s", dlerror());
    else if (strcmp(module->version, TOMBOLA_VERSION) != 0)
        fail_as(error, ERROR_SYSTEM, "%s is of version %s, and the program of " TOMBOLA_VERSION, path, module->version);
    else
        return open_module(module, config, error);
    return NULL;
}

struct backend *device_open(const char *device, const struct backend_config *config, struct error *error)
{
    if (strcmp(device, "cpu") == 0)
        return cpu_backend_open(config, error);
    if (strcmp(device, "auto") != 0) {
        struct backend *backend = open_cuda(config, error);
        if (!backend)
            fail_within(error, "--device %s", device);
        return backend;
    }
    struct error reason;
    struct backend *backend = find_driver(&reason) ? open_cuda(config, &reason) : NULL;
    if (backend) {
        log_info("using CUDA: %s is usable", backend->description);
        return backend;
    }
    log_info("using the CPU: %s", reason.message);
    return cpu_backend_open(config, error);
}
