#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* Left for the rest of the process: the log, model files and device drivers. */
enum { SPARE_DESCRIPTORS = 128 };

union address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

/* Returns -1 with errno set. */
static int listen_at(const struct addrinfo *address, int32_t *port)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    int on = 1, off = 0;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);

    union address bound = {0};
    socklen_t length = sizeof bound;
    if (bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN) ||
        getsockname(fd, &bound.any, &length)) {
        int cause = errno;
        close(fd);
        errno = cause;
        return -1;
    }
    *port = ntohs(address->ai_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
    return fd;
}

/* Of a name that has both kinds, such as localhost, every client can reach the IPv4 address. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses)
{
    for (const struct addrinfo *address = addresses; address; address = address->ai_next)
        if (address->ai_family == AF_INET)
            return address;
    return addresses;
}

int listener_open(const char *host, int32_t *port, struct error *error)
{
    char name[NI_MAXHOST], service[16];
    int length = (int)strlen(host);
    int bracket = host[0] == '[' && host[length - 1] == ']';
    snprintf(name, sizeof name, "%.*s", length - 2 * bracket, host + bracket);
    snprintf(service, sizeof service, "%d", *port);

    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *addresses;
    int status = getaddrinfo(name, service, &hints, &addresses);
    if (status) {
        fail_as(error, ERROR_INVALID, "cannot listen on '%s': %s", host, gai_strerror(status));
        return -1;
    }
    int fd = listen_at(prefer_ipv4(addresses), port);
    if (fd < 0 && errno == EADDRINUSE)
        fail_as(error, ERROR_SYSTEM, "port %d is already in use on %s; choose another with --port", *port, host);
    else if (fd < 0)
        fail_as(error, ERROR_SYSTEM, "cannot listen on %s port %d: %s", host, *port, strerror(errno));
    freeaddrinfo(addresses);
    return fd;
}

bool listener_is_on_loopback(int fd)
{
    union address bound = {0};
    socklen_t length = sizeof bound;
    if (getsockname(fd, &bound.any, &length))
        return false;
    if (bound.any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&bound.v6.sin6_addr);
    return ntohl(bound.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

int32_t listener_reserve_connections(int32_t wanted)
{
    rlim_t needed = (rlim_t)wanted + SPARE_DESCRIPTORS;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= needed)
        return wanted;
    struct rlimit raised = {MIN(needed, limit.rlim_max), limit.rlim_max};
    int32_t available = (int32_t)(setrlimit(RLIMIT_NOFILE, &raised) ? limit : raised).rlim_cur;
    return MAX(available - SPARE_DESCRIPTORS, available / 2);
}
