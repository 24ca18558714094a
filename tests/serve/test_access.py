"""A server on loopback answers its user's programs, and no other site's pages."""

import json
import shutil
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from runnable_models import scaler
from serving import Served
from starlette.exceptions import HTTPException

from gpux_tui.base.home import cache_path
from gpux_tui.config.serving import ServingSection
from gpux_tui.serve.access import Access
from gpux_tui.serve.redaction import Redactor

BODY = json.dumps({"x": [[1, 2, 3, 4]]})


@pytest.fixture(scope="module")
def server(tmp_path_factory, probed_home):
    model = scaler(tmp_path_factory.mktemp("private") / "m.onnx")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUX_HOME", str(probed_home))
        patch.delenv("GPUX_TOKEN", raising=False)
        served = Served(model, allowed_hosts=["Proxy.example"])
    with served:
        yield served


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"host": "LOCALHOST:9000"}, 200),
        ({"host": "[::1]:8080", "origin": "http://[::1]:8080"}, 200),
        ({"host": "host.docker.internal:8080"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"host": "proxy.example", "origin": "https://proxy.example"}, 200),
        ({"origin": "https://proxy.example"}, 200),
        ({"origin": "https://rewritten.example", "sec-fetch-site": "same-origin"}, 200),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "other.example", "sec-fetch-site": "same-origin"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "127.0.0.1.other.example"}, 403),
        ({"origin": "https://other.example"}, 403),
        ({"origin": "http://192.0.2.1"}, 403),
        ({"origin": "http://notlocalhost"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://["}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
        ({"content-type": "Text/Plain;charset=UTF-8"}, 415),
    ],
)
def test_a_post_is_answered_unless_another_site_could_have_sent_it(server, headers, status):
    assert server.http.post("/predict", content=BODY, headers=headers).status_code == status


def test_no_route_answers_another_site_but_a_link_to_the_docs_opens(server):
    for path in ("/health", "/info", "/metrics", "/docs", "/v1/models", "/v2/models/demo"):
        refused = server.http.get(path, headers={"host": "other.example"})
        assert refused.status_code == 403
        assert "serving.allowed_hosts" in refused.text
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    assert server.http.get("/docs", headers=link).status_code == 200
    assert server.http.get("/docs", headers=link | {"sec-fetch-dest": "iframe"}).status_code == 403


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_needs_no_content_type(server):
    url = f"localhost:{urlsplit(server.child.url).port}/predict"
    answer = subprocess.check_output(["curl", "-s", "--noproxy", "*", url, "-d", BODY])
    assert json.loads(answer) == {"y": [[2, 4, 6, 8]]}


def status_of(access, allowed_hosts=(), **headers):
    listed = [(name.encode(), value.encode()) for name, value in headers.items()]
    scope = {"method": "POST", "path": "/predict", "server": ("127.0.0.1", 80), "headers": listed}
    try:
        access.check(scope, allowed_hosts)
    except HTTPException as refusal:
        return refusal.status_code
    return 200


def test_a_server_on_every_address_has_any_name_until_some_are_listed():
    exposed = Access("0.0.0.0", None)
    assert status_of(exposed, host="models:8080", origin="http://models:8080") == 200
    assert status_of(exposed, host="models:8080", origin="http://other.example") == 403
    assert status_of(exposed, ["localhost"], host="models:8080") == 403


def test_the_token_opens_the_server_to_any_proxy():
    private = Access("127.0.0.1", "secret")
    assert status_of(private, host="proxy.example", authorization="Bearer secret") == 200
    assert status_of(private, host="proxy.example", authorization="Bearer guess") == 401


@pytest.mark.parametrize("name", ["https://a.example", "a.example:443", "*", ""])
def test_an_allowed_host_is_a_bare_name(name):
    with pytest.raises(ValueError, match="no scheme, port or wildcard"):
        ServingSection(allowed_hosts=[name])


def test_no_route_gives_a_path_of_this_machine(server):
    for path in ("/info", "/metrics", "/openapi.json", "/v1/models", "/v2/models/demo"):
        assert server.folder.parent.name not in server.http.get(path).text
    assert server.metrics()["provider"]["model"] == "m.onnx"


def test_an_error_names_a_file_without_its_folder():
    model = Path("my models/m.onnx").absolute()
    redact = Redactor([model]).text
    assert redact(f"There is no file {model}. Use /v1/x.") == "There is no file m.onnx. Use /v1/x."
    assert redact(f"'{cache_path('a.onnx')}' at /block/Conv") == "'a.onnx' at /block/Conv"
    assert redact(f"(in {model.parent})") == "(in .)"
