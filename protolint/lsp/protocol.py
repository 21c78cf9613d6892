"""The points on which pygls departs from the protocol's specification, put right."""

from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.protocol import LanguageServerProtocol

_TEXT_SYNCHRONISATION = (
    types.TEXT_DOCUMENT_DID_OPEN,
    types.TEXT_DOCUMENT_DID_CHANGE,
    types.TEXT_DOCUMENT_DID_CLOSE,
)


class Protocol(LanguageServerProtocol):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.received = 0  # The number of messages so far.
        # pygls also splits lines at form feeds and U+2028, so it would misplace edits.
        for method in _TEXT_SYNCHRONISATION:
            del self.fm.builtin_features[method]

    @property
    def exit_code(self) -> int:
        """pygls works this out too, and then swallows its own SystemExit."""
        return 0 if self._shutdown else 1

    def structure_message(self, data: dict[str, Any]) -> Any:
        """A request with malformed parameters is answered, so that the client stops waiting."""
        try:
            return super().structure_message(data)
        except JsonRpcException as error:
            if "id" in data and "method" in data:
                self._send_response(data["id"], error=error.to_response_error())
            raise

    def handle_message(self, message: Any) -> None:
        """Before `initialize` and after `shutdown`, refuse requests and drop notifications."""
        self.received += 1
        method = getattr(message, "method", None)
        if self._shutdown and method != types.EXIT:
            self._refuse(message, types.ErrorCodes.InvalidRequest, "the server has shut down")
        elif self._workspace is None and method not in (types.INITIALIZE, types.EXIT):
            self._refuse(message, types.ErrorCodes.ServerNotInitialized, "send `initialize` first")
        else:
            super().handle_message(message)

    def _refuse(self, message: Any, code: int, reason: str) -> None:
        if hasattr(message, "id") and hasattr(message, "method"):
            self._send_response(message.id, error=types.ResponseError(code, reason))
