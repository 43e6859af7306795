"""Holds the replies that the openai SDK gets to api/openapi.yaml, by listening in on its HTTP library."""

import contextlib
from unittest import mock

import httpx2
from support import contract


class _Tap(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Passes a body on as it comes, and checks it when the client closes it."""

    def __init__(self, request, response, breaches):
        self._head = request.method, request.url.raw_path.decode(), response.status_code, response.headers
        self._stream, self._breaches = response.stream, breaches
        self._pieces, self._whole = [], False

    def __iter__(self):
        for piece in self._stream:
            self._pieces.append(piece)
            yield piece
        self._whole = True

    async def __aiter__(self):
        async for piece in self._stream:
            self._pieces.append(piece)
            yield piece
        self._whole = True

    def close(self):
        self._stream.close()
        self._check()

    async def aclose(self):
        await self._stream.aclose()
        self._check()

    def _check(self):
        try:
            contract.check_reply(*self._head, b"".join(self._pieces), whole=self._whole)
        except (AssertionError, ValueError) as breach:
            self._breaches.append(breach)


@contextlib.contextmanager
def watching_replies():
    """Gives a list that gathers the breaches."""
    breaches = []
    handle, handle_async = httpx2.HTTPTransport.handle_request, httpx2.AsyncHTTPTransport.handle_async_request

    def tap(request, response):
        if request.url.port in contract.SERVER_PORTS:
            response.stream = _Tap(request, response, breaches)
        return response

    def tapped(transport, request):
        return tap(request, handle(transport, request))

    async def tapped_async(transport, request):
        return tap(request, await handle_async(transport, request))

    with (
        mock.patch.object(httpx2.HTTPTransport, "handle_request", tapped),
        mock.patch.object(httpx2.AsyncHTTPTransport, "handle_async_request", tapped_async),
    ):
        yield breaches
