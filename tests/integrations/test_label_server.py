"""`mvfusion label` as a real MONAI Label server, over HTTP."""

import io
import json
import re
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from PIL import Image

from monai_mvfusion.cohort.datalist import load_datalist
from monai_mvfusion.cohort.index import build_datalist
from monai_mvfusion.cohort.phantoms import write_phantoms
from monai_mvfusion.workflows import export
from tests import pages
from tests.integrations import host_cases as cases
from tests.support import read_rows

pytestmark = pytest.mark.integration


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.3)
    return result


def serving(model, studies, out, env=None):
    command = [*cases.MVFUSION, "label", model, studies, "--out", out, "--port", "0"]
    return serving_from(command, out.with_name("server.log"), env=env)


@contextmanager
def serving_from(command, log, **launch):
    import requests

    with log.open("w") as stream, requests.Session() as session:
        process = subprocess.Popen(command, stdout=stream, stderr=stream, **launch)
        session.trust_env = False

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"http://\S+", log.read_text())

        try:
            url = wait_for(address)[0]

            def call(method, path, *, status=200, **options):
                response = session.request(method, url + path, timeout=300, **options)
                assert response.status_code == status, response.text + log.read_text()
                return response

            yield SimpleNamespace(url=url, call=call, process=process, log=log)
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("études 1")
    table = read_rows(write_phantoms(folder, patients=12, seed=3))
    cases.cut_short(folder / "images" / "PHANTOM-3-0011" / "R-CC.dcm")
    truth = {(row["patient"], row["laterality"]): int(row["label"]) for row in table}
    return SimpleNamespace(images=folder / "images", truth=truth)


@pytest.fixture(scope="module")
def demo_server(trained_run, archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with serving(cases.as_demonstration(trained_run, folder / "run"), archive.images, folder / "out") as server:
        yield server


def breasts_of(server):
    objects = server.call("GET", "/datastore/?output=all").json()["objects"]
    return {
        name: tuple(entry["image"]["info"][key] for key in ("patient", "laterality")) for name, entry in objects.items()
    }


def scores_of(server):
    replies = {
        key: server.call("POST", f"/infer/mvfusion?image={name}").json() for name, key in breasts_of(server).items()
    }
    return {key: reply["probability"] for key, reply in replies.items() if reply["status"] == "ok"}


def put_label(server, name, label, **options):
    files = {"label": ("label.json", json.dumps({"label": label}))}
    return server.call("PUT", f"/datastore/label?image={name}", files=files, **options)


def train_in_background(server, **options):
    server.call("POST", "/train/mvfusion", json=options)
    return wait_for(lambda: (task := server.call("GET", "/train/").json()).get("end_ts") and task)


def test_infer_label_train_and_serve_the_new_model(trained_run, archive, tmp_path):
    import psutil

    model, out, before = tmp_path / "model.zip", tmp_path / "labelling é", cases.fingerprint(archive.images)
    export(trained_run, out=model)
    env, connections = cases.watched_environment(tmp_path / "watch")
    with serving(model, archive.images, out, env) as server:
        sockets = psutil.Process(server.process.pid).net_connections()
        assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
        breasts, first = breasts_of(server), cases.predicted(trained_run, archive.images, tmp_path / "first")
        assert sorted(breasts.values()) == sorted(archive.truth)
        assert scores_of(server) == pytest.approx(first, abs=0.01)
        assert len(first) == 23 and max(first.values()) - min(first.values()) > 0.05
        assert "Too few labels" in server.call("POST", "/train/mvfusion", status=400).text

        def label_next(count):
            for _ in range(count):
                offer = server.call("POST", "/activelearning/uncertainty", json={}).json()
                put_label(server, offer["id"], archive.truth[breasts[offer["id"]]])
                yield breasts[offer["id"]], offer["threshold"]

        distances = [abs(first[key] - threshold) for key, threshold in label_next(18)]
        threshold = server.call("GET", "/info/").json()["threshold"]
        assert distances == pytest.approx(sorted(abs(p - threshold) for p in first.values())[:18], abs=0.005)

        task = train_in_background(server, max_epochs=2, learning_rate=0.001)
        assert task["status"] == "DONE", "\n".join(task["details"])
        one = server.call("GET", "/info/").json()["train_stats"]["mvfusion"]["model"]
        second = cases.predicted(one, archive.images, tmp_path / "second")
        assert scores_of(server) == pytest.approx(second, abs=0.01)
        assert second != pytest.approx(first, abs=0.02)

        list(label_next(5))
        assert server.call("POST", "/activelearning/uncertainty", json={}).json() == {}
        two = server.call("POST", "/train/mvfusion?run_sync=true", json={"max_epochs": 1}).json()["model"]
        lists = [load_datalist(f"{run}/private/datalist.json") for run in (one, two)]
        for section in ("training", "validation"):
            earlier, later = ({item["patient"] for item in each.items(section)} for each in lists)
            assert earlier <= later

        server.call("POST", "/train/mvfusion", json={"max_epochs": 1000})
        wait_for(lambda: server.call("GET", "/train/").json()["status"] == "RUNNING")
        children = psutil.Process(server.process.pid).children(recursive=True)
    assert server.process.returncode == 0 and "Traceback" not in server.log.read_text()
    assert children and not psutil.wait_procs(children, timeout=20)[1]
    assert connections.read_text() == ""
    assert cases.fingerprint(archive.images) == before

    indexed = build_datalist(archive.images, labels=out / "labels.csv").items("training", "validation", "test")
    assert {(item["patient"], item["laterality"]): item["label"] for item in indexed} == {
        key: archive.truth[key] for key in first
    }
    with serving(model, archive.images, out) as server:
        info = server.call("GET", "/info/").json()
        assert (info["model"], info["datastore"]["completed"]) == (two, 23)


def test_labels_own_client_works_and_a_demonstration_stays_marked(demo_server, tmp_path):
    from monailabel.client import MONAILabelClient

    client = MONAILabelClient(demo_server.url, tmpdir=str(tmp_path))
    offer = client.next_sample("uncertainty", {})
    name = offer["id"]
    for reply in (client.info(), offer, json.loads(client.infer("mvfusion", name, {})[1])):
        assert "DEMONSTRATION" in reply["cautions"][0]
    assert Image.open(io.BytesIO(demo_server.call("GET", f"/datastore/image?image={name}").content)).size == (
        2048,
        2048,
    )
    assert client.next_sample("uncertainty", {"skip": [name]})["id"] != name
    assert client.next_sample("random", {})["id"] in breasts_of(demo_server)

    (tmp_path / "label.json").write_text('{"label": "suspicious"}')
    client.save_label(name, str(tmp_path / "label.json"))
    assert demo_server.call("GET", f"/datastore/label?label={name}&tag=final").json()["label"] == 1
    assert [item["label"] for item in demo_server.call("GET", "/datastore/?output=train").json()] == [1]
    demo_server.call("DELETE", f"/datastore/label?id={name}&tag=final")
    demo_server.call("GET", f"/datastore/label?label={name}&tag=final", status=404)


def test_mistakes_get_their_cause_and_change_nothing(demo_server):
    name, call = next(iter(breasts_of(demo_server))), demo_server.call
    assert "small JSON file" in put_label(demo_server, name, "maybe", status=400).text
    assert "no breast" in put_label(demo_server, "nobody", 1, status=400).text
    assert "only label tag" in put_label(demo_server, name, 1, params={"tag": "original"}, status=400).text
    assert "no model" in call("POST", f"/infer/other?image={name}", status=400).text
    assert "not valid JSON" in call("POST", f"/infer/mvfusion?image={name}", data={"params": "{"}, status=400).text
    assert "Only labels" in call("DELETE", f"/datastore/image?id={name}", status=400).text
    assert call("GET", "/datastore/").json() == {"total": 24, "completed": 0, "label_tags": {"final": 0}}


def test_web_pages_get_no_answer(demo_server):
    for headers in ({"Origin": "http://page.example"}, {"Host": "page.example"}, {"Sec-Fetch-Site": "cross-site"}):
        response = demo_server.call("GET", "/datastore/", headers=headers, status=403)
        assert "access-control-allow-origin" not in response.headers
    for path in ("/", "/docs", "/logs/", "/ohif/", "/model/mvfusion"):
        demo_server.call("GET", path, status=404)


def test_the_manuals_page(tmp_path):
    _install, serve, label, train, index = pages.blocks("docs/monai-label.md", "sh")
    pages.run(tmp_path, "mvfusion", "demo", "--epochs", "1")
    with serving_from(serve.split(), tmp_path / "server.log", cwd=tmp_path, env=pages.environment()) as server:
        assert "probability" in pages.run_block(tmp_path, label)
        assert Image.open(tmp_path / "breast.png").format == "PNG"
        for number, name in enumerate(list(breasts_of(server))[:20]):
            put_label(server, name, number % 2)
        pages.run_block(tmp_path, f"URL={server.url}\n{train}")
        wait_for(lambda: server.call("GET", "/train/").json().get("end_ts"))
    assert list(tmp_path.glob("labelling/rounds/*/0001/models/model.pt"))
    pages.run_block(tmp_path, index)
    assert len(load_datalist(tmp_path / "labelled.json").items("training", "validation", "test")) >= 20


def test_an_export_of_three_classes_is_served_labelled_and_trained(graded, archive, tmp_path):
    with serving(export(graded / "run", out=tmp_path / "model.zip"), archive.images, tmp_path / "out") as server:
        assert list(server.call("GET", "/info/").json()["models"]["mvfusion"]["labels"]) == ["low", "middle", "high"]
        offer = server.call("POST", "/activelearning/uncertainty", json={}).json()
        put_label(server, offer["id"], "suspicious", status=400)
        for place, (name, key) in enumerate(breasts_of(server).items()):
            put_label(server, name, "high" if archive.truth[key] else ("low", "middle")[place % 2])
        task = train_in_background(server, max_epochs=1)
        assert task["status"] == "DONE", "\n".join(task["details"])
        reply = server.call("POST", f"/infer/mvfusion?image={offer['id']}").json()
    assert reply["model"] != offer["model"] and len(reply["threshold"]) == 2
    assert sum(reply["probabilities"].values()) == pytest.approx(1, abs=1e-5)
