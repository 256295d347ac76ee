from typing import Any

SOCKETS: dict[str, Any] = {}
