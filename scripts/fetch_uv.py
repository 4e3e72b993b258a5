"""Takes uv out of its wheel on the Python Package Index, for a Python that has neither pip nor venv, as Debian's."""

import hashlib
import io
import json
import os
import platform
import re
import sys
import urllib.request
import zipfile
from pathlib import Path
from urllib.parse import urljoin

index = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/") + "/uv/"
asked = urllib.request.Request(index, headers={"accept": "application/vnd.pypi.simple.v1+json"})
files = json.load(urllib.request.urlopen(asked))["files"]
fitting = [
    f for f in files if "manylinux" in f["filename"] and platform.machine() in f["filename"] and not f.get("yanked")
]
wheel = max(fitting, key=lambda f: [int(n) for n in re.findall(r"\d+", f["filename"].split("-")[1])])
data = urllib.request.urlopen(urljoin(index, wheel["url"])).read()
if hashlib.sha256(data).hexdigest() != wheel["hashes"]["sha256"]:
    sys.exit(f"{wheel['filename']} did not arrive whole. Run this again.")
archive, target = zipfile.ZipFile(io.BytesIO(data)), Path(sys.argv[1])
target.parent.mkdir(parents=True, exist_ok=True)
target.write_bytes(archive.read(next(name for name in archive.namelist() if name.endswith("scripts/uv"))))
target.chmod(0o755)
