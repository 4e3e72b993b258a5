"""Tells programs apart by their prompts, where a User-Agent names only a library or covers a client's helpers too."""

from served.ledger.fingerprints import RequestFingerprint


def is_same_program(a: RequestFingerprint, b: RequestFingerprint) -> bool:
    """Text that is added to a prompt must not make it another program's, or a leak would start a series of its own."""
    if a.tool_marks and set(a.tool_marks) == set(b.tool_marks):
        return True
    if a.tool_marks and b.tool_marks and set(a.tool_marks).isdisjoint(b.tool_marks):
        return False
    return _share(a.system_marks, b.system_marks, 0.4, least=1) or _share(a.user_marks, b.user_marks, 0.3, least=6)


def is_bare(fingerprint: RequestFingerprint) -> bool:
    """It has nothing but what the user said, which may be different every time."""
    return not fingerprint.tool_marks and not fingerprint.system_marks


def _share(a: tuple[str, ...], b: tuple[str, ...], fraction: float, *, least: int) -> bool:
    return len(set(a) & set(b)) >= max(least, fraction * min(len(a), len(b)))
