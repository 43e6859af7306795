/* The listening socket, and the descriptors that its connections need. */
#pragma once

#include "base/error.h"

/* `host` is a name, or an IPv4 or IPv6 address with or without brackets. Returns a non-blocking socket, or -1. A
 * `*port` of 0 becomes the port that was taken. */
int listener_open(const char *host, int32_t *port, struct error *error);

bool listener_is_on_loopback(int fd);

/* Raises this process's limit on open files as far as need be and it may. Returns how many connections fit. */
int32_t listener_reserve_connections(int32_t wanted);
