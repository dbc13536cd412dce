"""Starts the real command, and uses its page in Chromium."""

import base64
import contextlib
import http.client
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from reference_data import ROOT

from scl_jax.core import limits
from scl_jax.core.geometry import Geometry
from scl_jax.core.puzzle import label_of
from scl_jax.pages.puzzle_files import Form
from scl_jax.web.examples import make_examples

CHROMIUM = shutil.which("chromium")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]
expect.set_options(timeout=60_000)

# The command, which first notes and stops any attempt to reach or listen on another address.
WATCHED = """
import atexit, signal, sys, traceback
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
def watch(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
            print("OUTSIDE", event, address, file=sys.stderr)
            raise OSError("This test allows only the loopback.")
sys.addaudithook(watch)
@atexit.register
def note_servers():  # One that still runs makes the exit crash now and then.
    for frame in sys._current_frames().values():
        if any("uvicorn" in x.filename for x in traceback.extract_stack(frame)):
            print("STILL SERVING", file=sys.stderr)
from scl_jax.main import main
sys.exit(main())
"""
FIRST = """
import numpy as np
import scl_jax

class First:
    geometries, scores_alone = [scl_jax.Geometry()], False
    def accepts(self, puzzle): return True
    def reason(self, puzzle, explain): return scl_jax.Reasoning(np.eye(8)[0])

scl_jax.register_reasoner("first", First())
get_config = scl_jax.default_config
"""
# If there is a file `slow`, the next answer takes longer than Gradio waits.
SLOW = """
import os, time

def reason(self, puzzle, explain, usual=First.reason):
    if os.path.exists("slow"):
        os.remove("slow")
        time.sleep(7)
    return usual(self, puzzle, explain)

First.reason = reason
"""


@contextlib.contextmanager
def serving(folder, *flags):
    """Runs the command in a folder, under settings that would open Gradio up."""
    temporary, log = folder / "tmp", folder / "log"
    temporary.mkdir()
    (folder / "notes.txt").write_text("private")
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])]),
        "TMPDIR": str(temporary),
        "GRADIO_ALLOWED_PATHS": str(folder),
        "GRADIO_ANALYTICS_ENABLED": "True",
        "GRADIO_SERVER_NAME": "0.0.0.0",
        "GRADIO_SHARE": "True",
        "GRADIO_NUM_WORKERS": "2",
    }
    command = [sys.executable, "-c", WATCHED, "serve", "--port=0", *flags]
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=folder, env=environment, stderr=file)
    try:
        while not (url := re.search(r"The page is at (\S+) ", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        yield SimpleNamespace(url=url[1], process=process, folder=folder, temporary=temporary)
    finally:
        process.kill()
        process.wait()
    assert not re.search("OUTSIDE|STILL SERVING|Traceback", log.read_text()), log.read_text()


def end(server, number):
    server.process.send_signal(number)
    assert server.process.wait(60) == 0
    assert not list(server.temporary.iterdir())
    assert {x.name for x in server.folder.iterdir()} - {"first.py"} == {"log", "notes.txt", "tmp"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """After all the tests' uploads, Ctrl-C must leave none of them."""
    with serving(tmp_path_factory.mktemp("server")) as server:
        yield server
        end(server, signal.SIGINT)


@pytest.fixture(scope="module")
def browser():
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=camera)


@pytest.fixture
def visit(browser, server):
    """Returns a function that opens the page. No visitor may load or try anything from outside."""
    requests, errors, pages = [], [], []

    def visit(width=1200, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))  # What the policy stops.
        page.on("pageerror", errors.append)
        page.goto(server.url)
        pages.append(page)
        return page

    yield visit
    for page in pages:
        page.close()
    assert [x for x in requests if not x.startswith((server.url, "data:"))] == []
    assert errors == []


@pytest.fixture(scope="module")
def examples():
    return make_examples([Form(), Form(Geometry(2, 2))])


def choose(page, data, name="puzzle.png"):
    with page.expect_file_chooser() as chooser:
        page.get_by_text("Choose a file").click()
    chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": data})


def expect_answers(page, *examples):
    expect(page.locator("body:not(.busy) .label")).to_have_text(
        [label_of(x.target) for x in examples]
    )


def test_every_example_gets_its_right_answer_with_reasons(visit, examples):
    page = visit()
    for example in examples:
        page.get_by_role("button", name=example.name).click()
        expect(page.locator(".name")).to_have_text(example.name)
        expect_answers(page, example)
        expect(page.locator("polygon")).to_have_count(example.geometry.panels + 1)
        expect(page.locator(".reasons")).to_contain_text("each")


def test_a_bad_file_gets_its_message_and_the_page_goes_on(visit, examples, tmp_path):
    page, name = visit(), "<img src=x>é&.png"
    choose(page, b"no picture", name)
    expect(page.locator("#result .error")).to_contain_text(f"Cannot read the image {name}: it is")
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(2 * limits.PICTURE_BYTES)
    page.set_input_files("#file", file.name)
    expect(page.locator("#result .error")).to_contain_text("huge.png is larger than the limit")
    choose(page, examples[0].png, name)
    expect_answers(page, examples[0])
    expect(page.locator(".name")).to_have_text(name)


def test_a_picture_can_be_pasted_dropped_or_photographed(visit, examples):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    pasted, dropped = (base64.b64encode(x.png).decode() for x in examples[:2])
    file = "new File([Uint8Array.from(atob(x), c => c.charCodeAt(0))], 'a', {type: 'image/png'})"
    page.evaluate(
        f"x => navigator.clipboard.write([new ClipboardItem({{'image/png': {file}}})])", pasted
    )
    page.keyboard.press("ControlOrMeta+V")
    expect_answers(page, examples[0])

    load = page.evaluate_handle(
        f"x => {{ const load = new DataTransfer(); load.items.add({file}); return load; }}", dropped
    )
    page.dispatch_event("footer", "drop", {"dataTransfer": load})
    expect_answers(page, examples[1])

    page.get_by_role("button", name="Paste").click()
    expect_answers(page, examples[0])

    page.get_by_text("Take a photo").click()
    page.get_by_text("Take it").click()
    expect(page.locator(".name")).to_have_text("photo.jpg")
    assert not page.evaluate("document.querySelector('video').srcObject.active")


def drag_with_mouse(page, start, end):
    page.mouse.move(**start)
    page.mouse.down()
    page.mouse.move(**end)
    page.mouse.up()


def drag_with_finger(page, start, end):
    session = page.context.new_cdp_session(page)
    for kind, points in [("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])]:
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


@pytest.mark.parametrize(("width", "drag"), [(1200, drag_with_mouse), (400, drag_with_finger)])
def test_a_crop_picks_one_of_two_puzzles_and_can_be_undone(width, drag, visit, examples):
    both = Image.new("RGB", (2000, 1300), "white")
    for example, left in zip(examples, (100, 1150), strict=False):
        both.paste(Image.open(io.BytesIO(example.png)), (left, 100))
    both.save(file := io.BytesIO(), "png")
    page = visit(width, has_touch=drag is drag_with_finger)
    choose(page, file.getvalue())
    expect_answers(page, *examples[:2])
    assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.get_by_role("button", name="Crop", exact=True).click()
    box = SimpleNamespace(**page.locator("#picture").bounding_box())
    past_the_corner = {"x": box.x + box.width + 5, "y": box.y + box.height + 5}
    drag(page, {"x": box.x + box.width / 2, "y": box.y + 3}, past_the_corner)
    expect_answers(page, examples[1])
    page.get_by_text("Undo crop").click()
    expect_answers(page, *examples[:2])
    expect(page.get_by_text("Undo crop")).to_be_hidden()


def test_two_visitors_at_once_get_their_own_answers(visit, examples):
    pages, held = [visit(), visit()], []
    assert examples[0].target != examples[1].target
    for page, example in zip(pages, examples, strict=False):
        page.route("**/answer?*", lambda route: held.append(route))
        choose(page, example.png)
    while len(held) < len(pages):
        pages[0].wait_for_timeout(10)
    for route in held:
        route.continue_()
    for page, example in zip(pages, examples, strict=False):
        expect_answers(page, example)


def connect(server):
    return contextlib.closing(http.client.HTTPConnection(urlsplit(server.url).netloc))


def test_it_listens_on_the_loopback_alone_and_serves_no_file(server):
    process = psutil.Process(server.process.pid)
    sockets = [x for one in (process, *process.children()) for x in one.net_connections()]
    listening = [tuple(x.laddr) for x in sockets if x.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", urlsplit(server.url).port)]
    for path in ("/notes.txt", f"/gradio_api/file={server.folder}/notes.txt", "/gradio_api/runs"):
        with connect(server) as connection:
            connection.request("GET", path)
            assert connection.getresponse().status == 404


def test_no_upload_is_left_even_if_it_is_ended_during_one(examples, tmp_path):
    (tmp_path / "first.py").write_text(FIRST)
    with serving(tmp_path, "--config=first.py", "--model=first") as server, connect(server) as line:
        line.request("POST", "/answer", examples[0].png, {"File-Name": "a.png"})
        assert b"Model: first." in line.getresponse().read()
        assert not list(server.temporary.iterdir())

        line.request("POST", "/answer", b"a", {"File-Name": "a.png", "Content-Length": "2"})
        while not (folders := list(server.temporary.iterdir())):
            time.sleep(0.01)
        assert folders[0].stat().st_mode & 0o077 == 0
        end(server, signal.SIGTERM)


def test_an_answer_that_is_under_way_is_finished_before_the_exit(examples, tmp_path):
    (tmp_path / "first.py").write_text(FIRST + SLOW)
    with serving(tmp_path, "--config=first.py", "--model=first") as server, connect(server) as line:
        (tmp_path / "slow").touch()
        line.request("POST", "/answer", examples[0].png, {"File-Name": "a.png"})
        while (tmp_path / "slow").exists():
            time.sleep(0.01)
        end(server, signal.SIGTERM)


def test_a_matrix_without_candidates_gets_a_drawing(visit):
    file = io.BytesIO()
    Image.open(ROOT / "docs/puzzle.png").crop((0, 0, 450, 450)).save(file, "png")
    page = visit()
    upload = {"name": "matrix.png", "mimeType": "image/png", "buffer": file.getvalue()}
    page.locator("input[type=file]").first.set_input_files(upload)
    expect(page.get_by_alt_text("The drawing")).to_be_visible()
    expect(page.locator(".candidates")).to_have_count(0)
