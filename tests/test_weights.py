"""Where weights come from, and what their headers say about drafting."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np
import pytest

from served.config.schema import ModelConfig
from served.weights import hub
from served.weights.files import FileCache
from served.weights.find import find_weights
from tests.conftest import hosted
from tests.support import models

NAMES = [
    *("m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-IQ4_XS.gguf", "mmproj-F16.gguf", "m.BF16.gguf"),
    *("Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf", "mtp-m-Q8_0.gguf", "README.md"),
]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("q4_k_m", ["m-Q4_K_M.gguf"]),
        ("Q4_K_XL", ["m-UD-Q4_K_XL.gguf"]),
        ("UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        ("Q8_0", ["Q8_0/m-Q8_0-00001-of-00002.gguf"]),
        ("Q4_XS", []),
        ("F16", []),
    ],
)
def test_a_quantisation_names_one_model(wanted, found):
    assert hub.choose_file(NAMES, wanted) == found


@pytest.fixture
def moving_hub():
    """A hub with one gated repository, whose files are all replaced when a commit is added."""
    commits = {"a" * 40: models.model().read_bytes()}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            commit = next((name for name in commits if name in self.path), list(commits)[-1])
            about = {"id": "owner/repo", "sha": commit, "siblings": [{"rfilename": name} for name in NAMES]}
            data = commits[commit] if "/resolve/" in self.path else json.dumps(about).encode()
            self.send_response(200 if self.headers["authorization"] == "Bearer hub-token" else 401)
            for name, value in (("ETag", hashlib.sha1(data).hexdigest()), ("X-Repo-Commit", commit)):
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data if self.command == "GET" else b"")

        do_GET = do_HEAD = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}", commits
        server.shutdown()


def test_downloaded_weights_stay_as_they_were_when_their_repository_moves(serve, moving_hub, tmp_path):
    url, commits = moving_hub
    table = {key: value for key, value in hosted().items() if key != "path"}
    sources = {"first": "owner/repo", "second": "owner/repo:IQ4_XS", "absent": "owner/repo:Q2_K"}
    environment = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_CACHE": str(tmp_path / "hub")}
    (tmp_path / "secret_HF_TOKEN").write_text("hub-token\n")
    environment["CREDENTIALS_DIRECTORY"] = str(tmp_path)
    tables = {name: table | {"hf": source} for name, source in sources.items()}
    daemon = serve({"first": tables["first"]}, env=environment | {"HF_HUB_OFFLINE": "0"})

    def weights(name):
        return daemon.record(daemon.chat(model=name))["weights_sha256"]

    old = weights("first")
    commits["b" * 40] = models.model(seed=1).read_bytes()
    daemon.configure(tables)
    daemon.reload()
    assert [old, weights("second")] == [hashlib.sha256(data).hexdigest() for data in commits.values()]
    for blob in (tmp_path / "hub").glob("*/blobs/*"):
        blob.unlink()
    assert weights("first") == old
    assert "no file for Q2_K. Name one of its GGUFs: " in daemon.chat(model="absent").json["error"]["message"]


@pytest.mark.parametrize(
    ("architecture", "tensor", "draft_type"),
    [
        ("gemma4-assistant", "nextn.pre_projection.weight", "draft-mtp"),
        ("eagle3", "fc.weight", "draft-eagle3"),
        ("dflash", "fc.weight", "draft-dflash"),
        ("llama", "output.weight", "draft-simple"),
    ],
)
def test_the_draft_type_comes_from_the_file(tmp_path, architecture, tensor, draft_type):
    writer = gguf.GGUFWriter(draft := tmp_path / "draft.gguf", architecture)
    writer.add_tensor(tensor, np.zeros((2, 32), np.float32))
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    mtp = "on" if draft_type == "draft-mtp" else "auto"
    model = ModelConfig("m", path=str(models.model("attention")), draft=str(draft), mtp=mtp)
    assert find_weights(model, FileCache(tmp_path), on_gpu=True).speculation == draft_type


def test_a_failure_is_not_blamed_on_mtp_for_the_files_name(serve, tmp_path):
    damaged = models.model().read_bytes().replace(b"blk.0.ffn_up", b"blk.0.ffn_no")
    (file := tmp_path / "Big MTP-Q4.gguf").write_bytes(damaged)
    message = serve({"m": hosted(file, mtp="on")}).chat().json["error"]["message"]
    assert ("blk.0.ffn_up" in message, 'mtp = "' in message) == (True, False)
