"""The page's two routes, on Gradio's server.

Gradio's components would decode an upload and keep it, so the page has its own front end. The
browser holds the file and sends it again with each crop, so the server remembers no visitor.
"""

import contextlib
import io
import tempfile
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import gradio
from fastapi import Header, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from PIL import Image
from starlette.requests import ClientDisconnect

from scl_jax.core import limits
from scl_jax.core.errors import UserError
from scl_jax.inference.answering import Reasoners, forms_of
from scl_jax.web import view
from scl_jax.web.examples import make_examples
from scl_jax.web.uploads import Crop, answer_upload, answers_in

# Gradio calls the last as it starts. Its others store files, serve them and fetch URLs.
_PATHS = ("/", "/answer", "/gradio_api/startup-events")
_NO_TELEMETRY = dict.fromkeys(("auto_configure", "tracing", "metrics", "logs"), False)  # FastAPI's.
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; base-uri 'none'; connect-src 'self'; img-src data:; "
        f"style-src 'unsafe-inline'; script-src '{view.script_hash()}'"
    ),
}


def make_app(reasoners: Reasoners) -> gradio.Server:
    """Returns the app, once it has answered its examples and so compiled the models.

    Fewer candidates are padded to eight, and need no programs of their own.
    """
    examples = make_examples(forms_of(reasoners))
    for example in examples:
        with contextlib.suppress(UserError):
            answers_in(reasoners, Image.open(io.BytesIO(example.png)), example.name)
    page = view.render_page(examples)
    app = gradio.Server(telemetry=_NO_TELEMETRY)
    one_at_a_time = threading.Lock()  # The largest pictures take much memory.

    def result_for(path: Path, name: str, crop: Crop) -> str:
        with one_at_a_time:
            return view.render_result(answer_upload(reasoners, path, name, crop))

    @app.middleware("http")
    async def guard(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await go_on(request) if request.scope["path"] in _PATHS else Response(None, 404)
        response.headers.update(_HEADERS)
        return response

    @app.api_route("/", methods=["GET", "HEAD"])
    async def home() -> Response:
        return HTMLResponse(page)

    # Since the name is a header, a browser lets no other site post here.
    @app.post("/answer")
    async def answer(
        request: Request,
        file_name: Annotated[str, Header()],
        left: float = 0,
        top: float = 0,
        right: float = 1,
        bottom: float = 1,
    ) -> Response:
        with tempfile.TemporaryDirectory(prefix="scl-jax-") as folder:
            path, crop = Path(folder, "upload"), Crop(left, top, right, bottom)
            try:
                await _receive(request, path)
            except ClientDisconnect:
                return Response(None, 400)
            return HTMLResponse(await run_in_threadpool(result_for, path, unquote(file_name), crop))

    return app


async def _receive(request: Request, path: Path) -> None:
    """Writes the upload, or enough of it for `read_picture` to refuse it."""
    with path.open("wb") as file:
        async for chunk in request.stream():
            file.write(chunk)
            if file.tell() > limits.PICTURE_BYTES:
                break
