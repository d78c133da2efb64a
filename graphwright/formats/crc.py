"""The checksum that TensorFlow's records and checkpoints carry."""

from collections.abc import Iterable


def masked_crc(chunks: Iterable[bytes]) -> bytes:
    """A CRC-32C, rotated and offset as LevelDB does it, in four bytes."""
    import google_crc32c

    crc = 0
    for chunk in chunks:
        crc = google_crc32c.extend(crc, chunk)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
