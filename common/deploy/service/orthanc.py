"""Orthanc's REST API."""

import base64
import json
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from common.errors import DgsegError

_TIMEOUT_SECONDS = 60
_SENDING_SECONDS = 900


class OrthancError(DgsegError):
    """Orthanc refused a request, with the HTTP ``status``, or did not answer it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Orthanc:
    """Talks to one address alone: it follows no redirect and uses no proxy, since it carries a password and images.

    Args:
        credentials: ``user:password``.

    Example:
        ``Orthanc("http://127.0.0.1:8042").get("/system")["Version"]``
    """

    def __init__(self, url: str, credentials: str = "") -> None:
        self.url = url
        self._address = urlsplit(url)
        token = base64.b64encode(credentials.encode()).decode()
        self._headers = {"Authorization": f"Basic {token}"} if credentials else {}

    def get(self, path: str) -> Any:
        return json.loads(self.request("GET", path))

    def find(self, path: str) -> Any:
        """As ``get``, but None for what has been deleted."""
        try:
            return self.get(path)
        except OrthancError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def store(self, content: bytes, study: str) -> None:
        """Add a DICOM file to a study. Orthanc also answers 200 when a filter has dropped the file."""
        answer = json.loads(self.request("POST", "/instances", content))
        if answer.get("Status") not in ("Success", "AlreadyStored") or answer.get("ParentStudy") != study:
            raise OrthancError("Orthanc did not add a result to its study. Check Orthanc's filters and scripts.")

    def send(self, destination: str, instances: list[str]) -> None:
        """Have Orthanc send instances to one of its ``DicomModalities``, and wait until they are there."""
        order = json.dumps({"Resources": instances, "Synchronous": True}).encode()
        self.request("POST", f"/modalities/{destination}/store", order, timeout=_SENDING_SECONDS)

    def reaches(self, destination: str) -> bool:
        try:
            self.request("POST", f"/modalities/{destination}/echo", b"{}")
        except OrthancError:
            return False
        return True

    def request(self, method: str, path: str, body: bytes | None = None, *, timeout: float = _TIMEOUT_SECONDS) -> bytes:
        connect = HTTPSConnection if self._address.scheme == "https" else HTTPConnection
        try:
            with closing(connect(self._address.netloc, timeout=timeout)) as connection:
                connection.request(method, self._address.path + path, body, self._headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise OrthancError(f"Orthanc does not answer at {self.url} ({cause}).") from None
        if response.status == HTTPStatus.OK:
            return content
        message = response.reason
        with suppress(ValueError, KeyError, TypeError):
            message = json.loads(content)["Message"]  # Fixed words, while its Details may quote a header.
        raise OrthancError(f"Orthanc answers {method} {path} with {response.status} ({message}).", response.status)
