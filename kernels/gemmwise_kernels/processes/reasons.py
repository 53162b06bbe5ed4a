"""Exceptions as the reasons that timings carry."""

_LONGEST_MESSAGE = 500
# Only torch's own allocator has a type for it; the driver, cuBLAS and the host have words.
_OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "can't allocate memory")


def reason_for(stage: str, error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    # Compilers say what matters last. After torch's first line, there is only advice.
    message = str(error)
    if message.startswith("CUDA error"):
        message = message.partition("\n")[0]
    text = f"{stage}: {type(error).__name__}: {message[-_LONGEST_MESSAGE:]}"
    return text.replace("\0", " ").encode(errors="replace").decode()


def is_out_of_memory(error: BaseException) -> bool:
    return (
        isinstance(error, MemoryError)
        or any(words in str(error) for words in _OUT_OF_MEMORY)
        or (error.__cause__ is not None and is_out_of_memory(error.__cause__))
    )
