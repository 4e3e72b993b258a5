"""Writes the config that scripts/install starts a box with: first_config.py MODEL.gguf CONFIG"""

import json
import shutil
import sys
from pathlib import Path

from served import paths
from served.weights.find import name_of

model, config = map(Path, sys.argv[1:])
name, path = (json.dumps(text, ensure_ascii=False) for text in (name_of(model), str(model)))
with paths.replacing(config) as partial:
    partial.write_text(f'state_dir = "/var/lib/served"\n\n[models.{name}]\npath = {path}\n')
    shutil.chown(partial, group="served")
    partial.chmod(0o640)
