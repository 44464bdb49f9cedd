"""An authenticated API request, and the validation of its arguments."""

from dataclasses import dataclass
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from sealrun.contracts.failures import SealrunError
from sealrun.contracts.wire import format_validation_error
from sealrun.hosts.client import Client

M = TypeVar("M", bound=BaseModel)
MAX_BODY_BYTES = 2**20


@dataclass(frozen=True)
class ApiRequest:
    client: Client
    request: Request
    actor: str

    async def parse_arguments(self, model: type[M]) -> M:
        """Validate the query string of a GET, or the JSON body of a POST, as `model`."""
        try:
            if self.request.method == "POST":
                return model.model_validate_json(await self._read_body())
            return model.model_validate(dict(self.request.query_params))
        except ValidationError as error:
            raise SealrunError("BAD_INPUT", format_validation_error(error)) from None

    async def _read_body(self) -> bytearray:
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, "The request is over the limit of 1 MiB.")
        return body
