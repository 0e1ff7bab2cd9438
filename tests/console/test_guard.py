"""Only the browser with the link is served, users' text stays text, and no request names a path."""

import logging
import re
import socket
from pathlib import Path

import pytest
from starlette.testclient import TestClient

import entire
from entire.console.guard import MAX_UPLOAD_BYTES

ORIGIN = "http://127.0.0.1:8000"
TABLE = b"x,y\n1,2\n3,5\n"


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": ORIGIN},
        {"origin": ORIGIN, "cookie": "entire=guess"},
        {"origin": "http://elsewhere.test", "cookie": "entire=secret"},
        {"origin": "http://127.0.0.1:8001", "cookie": "entire=secret"},
        {"origin": "null", "cookie": "entire=secret"},
        {"origin": "http://rebound.test:8000", "host": "rebound.test:8000", "cookie": "entire=secret"},
    ],
)
def test_every_route_is_refused_without_the_token_or_from_another_origin(run, headers):
    waiting, stranger = run.get("/runs/run/decisions").send("payout"), TestClient(run.app, ORIGIN, headers=headers)
    paths = [waiting.url, *(re.sub(r"\{.*?\}", "run", route.path) for route in run.app.routes)]
    with stranger:
        answers = [stranger.request(method, path, data={"form": "yes"}) for path in paths for method in ("GET", "POST")]
    assert {answer.status_code for answer in answers} == {403}
    assert entire.statement("run").paid == 0
    assert "is recorded" in waiting.confirm()


def test_the_link_becomes_a_cookie_and_is_no_leave_to_act(run):
    browser, waiting = TestClient(run.app, ORIGIN), run.get("/runs/run/decisions").send("payout")
    assert browser.get("/?token=guess").status_code == 403
    assert browser.post(f"{waiting.url}&token=secret", headers={"origin": ORIGIN}).status_code == 403
    page = browser.get("/?token=secret")
    assert (page.status_code, "secret" in f"{page.url} {page.text}") == (200, False)
    assert {"httponly", "samesite=strict"} <= set(page.history[0].headers["set-cookie"].lower().split("; "))
    assert browser.post(waiting.url, data={"form": "yes"}).status_code == 403  # It names no origin.
    policy = page.headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "unsafe" in policy) == (
        True,
        True,
        False,
    )
    assert [browser.get(url).status_code for url in re.findall(r'"(/static/.*?)"', page.text)] == [200] * 5


def test_a_hostile_name_reason_or_cell_is_text_on_every_page(run, console):
    hostile = entire.statement("run").clients[0].client
    partners, payout = run.get("/runs/run/partners"), run.get("/runs/run/decisions").send("payout")
    case = run.get("/runs/run/decisions").follow(
        next(one.client for one in entire.statement("run").clients if one.held)
    )
    ruling = case.send("ruling", {"decision": "forfeit", "--reason": f"</textarea>{hostile}"})
    kept = case.send("ruling", {"--reason": f"</textarea>{hostile}"})
    table = f"<script>a,b\n{hostile.replace(chr(34), '')},2\n<script>,3\n".encode()
    columns = console("new").get("/setup/tables").send("tables", upload=("<script>.csv", table))
    searched = run.get('/runs/run/partners?partners-search="><script>&"><script>=1')
    for page in (partners, partners.follow(hostile), payout, ruling, kept, columns, searched):
        assert "&lt;script&gt;" in page.html, page
        assert page.html.count("<script") == 2, page
    assert hostile in partners.follow(hostile)


def test_no_request_reaches_outside_the_folder(run, console):
    Path("outside.csv").write_bytes(TABLE)
    Path("new").mkdir()
    Path("new/link.csv").symlink_to(Path("outside.csv").resolve())
    Path("new/linked").symlink_to(Path("run").resolve())
    new = console("new")
    for name in ("../outside.csv", str(Path("outside.csv").resolve()), "link.csv", "linked/statement.csv"):
        assert new.get("/setup/tables").send("tables", {"data.file": name}).status == 422
    for name in ("../../escape.csv", "..\\escape.csv", "link.csv"):
        assert new.get("/setup/tables").send("tables", upload=(name, TABLE + b"4,4\n")).status == 200
    assert "is no table" in new.get("/setup/tables").send("tables", upload=("entire.toml", b"")).field("upload")[1]
    assert {path.name for path in Path("new").glob("*.csv")} == {"escape.csv", "link.csv", "link-2.csv"}
    assert (Path("outside.csv").read_bytes(), Path("escape.csv").exists()) == (TABLE, False)
    names = ("../outside.csv", "private/secret", "ledger.sqlite", "")
    urls = [*(f"/runs/run/results/file?name={name}" for name in names), "/runs/%2E%2E", "/static/..%2Fapp.py", "/home"]
    assert {run.get(url).status for url in urls} | {new.get("/runs/linked").status} == {404}


def test_an_upload_over_the_limit_is_refused_unread(console):
    client = console("new").client
    assert f"Up to {MAX_UPLOAD_BYTES // 10**6} MB" in console("new").get("/setup/tables")
    assert client.post("/setup/tables", headers={"content-length": str(MAX_UPLOAD_BYTES + 1)}).status_code == 413
    assert client.post("/setup/tables", content=iter([b"form=tables"])).status_code == 413


def test_the_command_listens_on_loopback_and_refuses_a_used_port_or_another_file(cli, monkeypatch):
    bound = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: bound.append(sockets[0].getsockname()))
    links = [cli("console", "new").out.split()[-1] for _ in range(2)]
    assert [link.partition("/?token=")[0] for link in links] == [f"http://127.0.0.1:{port}" for _, port in bound]
    assert ({host for host, _ in bound}, len({link[-43:] for link in links})) == ({"127.0.0.1"}, 2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Give another with --port" in cli("console", "new", "--port", taken.getsockname()[1]).err
    Path("table.csv").write_bytes(TABLE)
    assert cli("console", "table.csv").code == 2


def test_the_command_leaves_other_logs_open(cli, monkeypatch):
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    handler = logging.FileHandler("other.log")
    with handler.stream as stream:
        assert (cli("console", "new").code, stream.closed) == (0, False)
