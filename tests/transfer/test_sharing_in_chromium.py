"""The HTML export in a real Chromium, served on localhost so that every request is seen."""

import json
import os
import subprocess
import tempfile

import pytest

from tests.support import need
from tests.support.chromium import OFFLINE, serving
from tests.support.sharing import PNG, Page, assistant, everywhere, exported, image, tool_result, tool_use, user

pytestmark = pytest.mark.linux_only("they use Debian's Chromium")

# The export has no script, so a page around it does the measuring: at a phone's width, light and dark.
FRAMES = """<!DOCTYPE html><link rel="icon" href="data:,"><body>
<iframe src="/chat" width="360" style="color-scheme: light"></iframe>
<iframe src="/chat" width="360" style="color-scheme: dark"></iframe>
<script>onload = () => document.body.textContent = JSON.stringify([frames[0], frames[1]].map(frame => {
  const page = frame.document, all = what => [...page.querySelectorAll(what)], folded = page.body.innerText
  all("details").forEach(details => details.open = true)
  return {
    folded, unfolded: page.body.innerText, hasRun: "ran" in frame,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: frame.getComputedStyle(page.body).backgroundColor,
    colours: all("pre span").map(span => frame.getComputedStyle(span).color),
    images: all("img").map(image => image.naturalWidth), links: all("a").map(link => link.protocol),
  }
}))</script>"""


@pytest.fixture
def site():
    with serving(lambda path: FRAMES if path == "/" else server.page) as server:
        yield server


def browse(site, page):
    """What was measured of the light page and of the dark one."""
    site.page = page
    # Not under tmp_path, which can be too long for Chromium's socket.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        command = [need("chromium"), "--headless", "--disable-gpu", f"--user-data-dir={home}", *OFFLINE]
        command += ["--no-sandbox"] * (os.geteuid() == 0)
        environment = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
        done = subprocess.run([*command, "--dump-dom", site.url], env=environment, capture_output=True, check=True)
    return json.loads(Page(done.stdout.decode()).text)


def markup(site):
    return f"<script>ran = 1</script><img src={site.url}/a onerror='ran = 1'><link rel=stylesheet href={site.url}/b>"


def test_the_page_fits_a_phone_in_light_and_dark(db, site):
    wide = f"{'x' * 300}\n\n```python\nimport {'y' * 300}\n```\n\n{'| column ' * 30}|\n{'|-' * 30}|"
    said = [user(["Look", image(PNG)]), tool_use("z" * 80, {}), tool_result("printed" * 50), assistant(wide)]
    db.create("chat", labels={"title": "t" * 100}).extend(said)
    light, dark = browse(site, exported(db, "html")[0])
    assert (light["background"], dark["background"]) == ("rgb(255, 255, 255)", "rgb(13, 17, 23)")
    assert light["colours"] != dark["colours"]
    for page in (light, dark):
        assert (page["overflow"], page["images"]) == (0, [1])
        assert len(set(page["colours"])) > 1
        assert "printed" in page["unfolded"] and "printed" not in page["folded"]


def test_a_messages_markup_stays_text_even_without_the_pages_policy(db, site):
    links = f"![a]({site.url}/c) [b](javascript:ran=1) [c](mailto:a@example.org) [d](file:///e) <data:text/html,f>"
    remote = {"type": "image_url", "image_url": {"url": f"{site.url}/d"}}
    db.create("chat").extend([*everywhere(markup(site)), user([links, remote])])
    page, _ = browse(site, exported(db, "html")[0].replace("Content-Security-Policy", "none"))
    assert (page["hasRun"], page["images"], page["links"]) == (False, [], ["http:", "mailto:"])
    assert markup(site) in page["folded"]
    assert site.visits == {"/", "/chat"}


@pytest.mark.parametrize("has_policy", [True, False])
def test_the_pages_policy_stops_markup_that_got_through(db, site, has_policy):
    db.create("chat")
    text = exported(db, "html")[0].replace("<main>", f"<main>{markup(site)}")
    page, _ = browse(site, text if has_policy else text.replace("Content-Security-Policy", "none"))
    assert (page["hasRun"], site.visits - {"/", "/chat"}) == ((False, set()) if has_policy else (True, {"/a", "/b"}))
