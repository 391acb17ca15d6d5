"""Tells the gRPC targets that are on this machine from the rest."""

import ipaddress
import re

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:]+))(?::[0-9]+)?")


def is_local(target: str) -> bool:
    """Whether every call goes to loopback or a Unix socket. No name is resolved to find out."""
    scheme, _, rest = target.partition(":")
    if scheme in ("unix", "unix-abstract"):
        return True
    if scheme in ("ipv4", "ipv6"):
        return all(map(_is_loopback, rest.removeprefix("///").split(",")))
    return _is_loopback(rest.removeprefix("///") if scheme == "dns" else target)


def _is_loopback(address: str) -> bool:
    if not (parts := _HOST_AND_PORT.fullmatch(address)):
        return False
    host = parts["ipv6"] or parts["host"]
    try:
        ip = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    # A connection to the unspecified address, 0.0.0.0 or ::, goes to loopback.
    return ip.is_unspecified or (getattr(ip, "ipv4_mapped", None) or ip).is_loopback
