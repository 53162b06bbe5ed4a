"""What one request may carry. `docs/api.md` states these."""

MIB = 2**20

MAX_QUESTION_BYTES = 4 * MIB
MAX_COMMIT_BYTES = 32 * MIB
MAX_IMPORT_BYTES = 64 * MIB
"""Both as sent and unpacked."""

MAX_CANDIDATES = 10_000
MAX_TIMINGS = 100_000
MAX_PAGE = 10_000
DEFAULT_PAGE = 1000
MAX_IDEMPOTENCY_KEY = 255
