"""The errors that reach a user. Each message names the cause and, where there is one, the fix."""


class ServedError(Exception):
    """A usage, config or environment problem: one message, exit status 2, no traceback."""


class NotFoundError(ServedError):
    """What was asked for is well formed, and the ledger does not have it."""


class LedgerError(ServedError):
    """The ledger cannot be read or written."""


class DamagedRecordError(ServedError):
    """One record cannot be read, though the ledger can."""


class RequestError(Exception):
    """A request that ends in an error. The API that it came through gives the error its shape."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code


class ContextOverflowError(RequestError):
    """A prompt that does not fit. Each API words this in the way that makes its agents compact."""

    def __init__(self, prompt_tokens: int, context: int) -> None:
        message = f"The prompt has {prompt_tokens} tokens, and the context holds {context}."
        super().__init__(400, message, "context_length_exceeded")
        self.prompt_tokens = prompt_tokens
        self.context = context
