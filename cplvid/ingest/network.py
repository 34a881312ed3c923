"""Why a download failed, in plain words, and trying again where that may help.

Errors are told apart by what lies beneath them, so `requests` and the Hub's HTTP library are treated alike.
"""

import errno
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from http.client import HTTPException, responses
from time import sleep
from typing import TypeVar

from cplvid.core.console import note

PAUSES = (1, 3, 10, 30)  # seconds before each further try
LONGEST_PAUSE = 310  # that a host may ask for; the Hub's rate limits last up to five minutes
PASSING_STATUSES = {408, 429, *range(500, 600)} - {501}
REPEAT = "Repeat the command to go on."
CUT = "the connection was cut"
CUTS = ConnectionResetError, ConnectionAbortedError, BrokenPipeError, HTTPException, ssl.SSLEOFError
NO_CONNECTION = "there is no connection to the host"
Result = TypeVar("Result")


class NotFetched(Exception):
    def __init__(self, reason: str, mend: str = REPEAT, passing: bool = False, pause: int = 0) -> None:
        super().__init__(f"{reason}. {mend}")
        self.reason, self.passing, self.pause = reason, passing, pause


def retrying(attempt: Callable[[], Result], subject: str, progress: Callable[[], int] = lambda: 0) -> Result:
    """Repeat `attempt` after a passing failure. A try that gets further than any before it is not counted."""
    failures, furthest = 0, progress()
    while True:
        try:
            return attempt()
        except Exception as error:
            fault = diagnose(error)
            if progress() > furthest:
                failures, furthest = 0, progress()
            # Someone who is offline is told at once, but a network that drops in mid-download may come back.
            if not fault or not (fault.passing or (failures and fault.reason == NO_CONNECTION)):
                raise
            if failures == len(PAUSES):
                raise
            pause = max(PAUSES[failures], fault.pause)
            failures += 1
            note(f"{subject}: {fault.reason}. Trying again in {pause} s.")
            sleep(pause)


def diagnose(error: BaseException) -> NotFetched | None:
    """Name the cause, if it lies with the network, the host or the disk."""
    if isinstance(error, NotFetched):
        return error
    chain = list(causes(error))

    def first(*kinds: type[BaseException]) -> BaseException | None:
        return next((one for one in chain if isinstance(one, kinds)), None)

    def named(*endings: str) -> bool:
        return any(type(one).__name__.endswith(endings) for one in chain)

    numbers = {one.errno for one in chain if isinstance(one, OSError)}
    if numbers & {errno.ENOSPC, errno.EDQUOT}:
        return NotFetched("the disk is full", "Make room, and repeat the command to go on.")
    if named("ProxyError"):
        return proxy_fault("the proxy cannot be reached, or refused the request")
    for one in chain:
        if (answer := getattr(one, "response", None)) is not None and answer.status_code >= 400:
            return refusal(answer.status_code, asked_pause(answer.headers))
    if untrusted := first(ssl.SSLCertVerificationError):
        return NotFetched(
            f"the host's TLS certificate was refused ({getattr(untrusted, 'verify_message', untrusted)})",
            "Check this machine's clock. If your network inspects TLS, name its certificates in "
            "REQUESTS_CA_BUNDLE and SSL_CERT_FILE.",
        )
    if first(TimeoutError) or named("Timeout"):
        return NotFetched("the host did not answer in time", passing=True)
    if first(ConnectionRefusedError, socket.gaierror) or numbers & {errno.ENETUNREACH, errno.EHOSTUNREACH}:
        return NotFetched(NO_CONNECTION, "Check the network, and HTTPS_PROXY if you use a proxy.")
    if first(*CUTS) or named("ProtocolError"):
        return NotFetched(CUT, passing=True)
    if tls := first(ssl.SSLError):
        reason = f"the TLS connection failed ({getattr(tls, 'reason', tls)})"
        return NotFetched(reason, "A proxy or a firewall may be in the way.", passing=True)
    return None


def asked_pause(headers: Mapping[str, str]) -> int:
    """The Hub sends `RateLimit: "api";r=0;t=55`, for no request left in the next 55 seconds."""
    if limit := re.search(r"\br=0\s*;\s*t=(\d+)", headers.get("RateLimit", "")):
        return int(limit[1]) + 1
    return int(after) if (after := headers.get("Retry-After", "")).isdecimal() else 0


def refusal(status: int, pause: int) -> NotFetched:
    reason = f"the host answered {status} {responses.get(status, '')}".strip()
    if status == 407:
        return proxy_fault("the proxy asks for a name and a password")
    if status in (404, 410):
        return NotFetched(reason, "The file has been moved or withdrawn.")
    passing = status in PASSING_STATUSES and pause <= LONGEST_PAUSE
    return NotFetched(reason, "Repeat the command later.", passing, pause)


def proxy_fault(reason: str) -> NotFetched:
    return NotFetched(reason, "Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY.")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
