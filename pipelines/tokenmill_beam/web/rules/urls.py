"""Whether a piece of text is a URL to spaCy, which then cuts it at no infix."""

from tokenmill.kernels.jit import Int32s, inlined, subroutine
from tokenmill.kernels.machine import get
from tokenmill_beam.web.rules.characters import DIGIT, IN_SCHEME, IN_TOP_DOMAIN, PLAIN, has, skip

_DOT = ord(".")
_LONGEST_LABEL = 64
_LONGEST_TOP_DOMAIN = 63


@subroutine
def is_url(traits: Int32s, points: Int32s, start: int, end: int) -> bool:
    """Whether a host begins the piece, or follows a scheme or a user's name."""
    if _begins_with_host(traits, points, start, end):
        return True
    at = skip(traits, IN_SCHEME, points, start, end)
    has_scheme = at >= start + 2 and at + 3 < end and get(points, at) == ord(":")
    has_slashes = has_scheme and get(points, at + 1) == get(points, at + 2) == ord("/")
    if has_slashes and _begins_with_host(traits, points, at + 3, end):
        return True
    for at in range(start + 1, end):
        if get(points, at) == ord("@") and _begins_with_host(traits, points, at + 1, end):
            return True
    return False


@subroutine
def _begins_with_host(traits: Int32s, points: Int32s, start: int, end: int) -> bool:
    """Whether it is a host, and then any port and path."""
    host_end = start
    while host_end < end and not _ends_host(get(points, host_end)):
        host_end += 1
    at = host_end
    if at < end and get(points, at) == ord(":"):
        at = skip(traits, DIGIT, points, at + 1, end)
        if not 2 <= at - host_end - 1 <= 5:
            return False
    if at < end and not _begins_path(get(points, at)):
        return False
    return _is_domain(traits, points, start, host_end) or _is_public_address(points, start, host_end)


@inlined
def _begins_path(point: int) -> bool:
    return point == ord("/") or point == ord("?") or point == ord("#")


@inlined
def _ends_host(point: int) -> bool:
    return point == ord(":") or point == ord("@") or _begins_path(point)


@inlined
def _is_domain(traits: Int32s, points: Int32s, start: int, end: int) -> bool:
    top = end
    while top > start and has(traits, IN_TOP_DOMAIN, points, top - 1):
        top -= 1
    if not 2 <= end - top <= _LONGEST_TOP_DOMAIN or top == start or get(points, top - 1) != _DOT:
        return False
    label = start
    for at in range(start, top):
        point = get(points, at)
        if point == _DOT:
            if not 1 <= at - label <= _LONGEST_LABEL:
                return False
            label = at + 1
        elif point == ord("-") or point == ord("_"):
            if at == label or get(points, at + 1) == _DOT:
                return False
        elif not (has(traits, PLAIN, points, at) or _is_digit(point) or 0xA1 <= point <= 0xFFFF):
            return False
    return True


@inlined
def _is_digit(point: int) -> bool:
    return ord("0") <= point <= ord("9")


@inlined
def _is_public_address(points: Int32s, start: int, end: int) -> bool:
    """Whether it is an IPv4 address, and neither a private one nor that of a whole network."""
    address = 0
    at = start
    for place in range(4):
        first, number = at, 0
        while at < min(end, first + 3) and _is_digit(get(points, at)):
            number = 10 * number + get(points, at) - ord("0")
            at += 1
        is_ended = at == end if place == 3 else at < end and get(points, at) == _DOT
        if at == first or number > 255 or not is_ended:
            return False
        if get(points, first) == ord("0") and (place == 0 or place == 3 or at - first == 3):
            return False
        address = address << 8 | number
        at += 1
    network = address >> 16
    is_private = (
        network >> 8 == 10 or network >> 8 == 127 or network == 0xA9FE or network == 0xC0A8 or network >> 4 == 0xAC1
    )
    return not is_private and network >> 8 <= 223 and address & 0xFF != 0xFF
