"""Keeps what a workload prints, up to a limit."""

KEPT_HEAD_BYTES = 256 * 1024
KEPT_TAIL_BYTES = 768 * 1024


class Capture:
    """Keeps the start and the end of a stream, however long it grows."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self.kept += data
        excess = len(self.kept) - KEPT_HEAD_BYTES - KEPT_TAIL_BYTES
        if excess > 0:
            del self.kept[KEPT_HEAD_BYTES : KEPT_HEAD_BYTES + excess]
            self.dropped += excess

    def add_file(self, heading: str, path: str) -> None:
        with open(path, "rb") as file:
            if file.peek(1):
                self.add(f"\n--- {heading} ---\n".encode())
            while block := file.read(1 << 16):
                self.add(block)

    def text(self) -> str:
        gap = f"\n[{self.dropped} bytes of output left out]\n".encode() if self.dropped else b""
        joined = self.kept[:KEPT_HEAD_BYTES] + gap + self.kept[KEPT_HEAD_BYTES:]
        return joined.decode(errors="replace")
