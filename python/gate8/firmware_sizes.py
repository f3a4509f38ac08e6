ENTRY = (0, 0)
SOURCES: dict[str, tuple[int, int]] = {}
KERNELS: dict[str, tuple[int, int]] = {}
