#!/usr/bin/env bash
# Builds the wheel, installs it outside the checkout, and runs each preset and order. It is installed
# after OpenCV's contrib wheel, whose own Selective Search must survive.
# Usage: wheel_check.sh PYTHON_WITH_BUILD
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$1" -m build --outdir "$scratch/dist" "$checkout" >"$scratch/build.log"
"$1" -m venv "$scratch/venv"
cd "$scratch"
venv/bin/pip install --quiet opencv-contrib-python-headless
venv/bin/pip install --quiet dist/*.whl
venv/bin/python -c 'import cv2; cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()'
export PATH=$scratch/venv/bin:$PATH

mkdir photos
cp "$checkout/docs/example.jpg" photos/
for preset in $(selsearch config | cut -d ' ' -f 1); do
    selsearch run photos -c "$preset" -o "$preset.h5"
done
selsearch run photos --rank learned -o learned.h5
selsearch report learned.h5 -o report.html
selsearch export learned.h5 --format csv -o boxes.csv
python - <<'PYTHON'
from selsearch_cli import open_proposals, propose
from selsearch_cli.config import PRESETS

with open_proposals("learned.h5") as file:
    stored = file["example.jpg"].boxes
assert len(stored) > 100
assert (stored == propose("photos/example.jpg", rank="learned").boxes).all()
for shipped in ("tuning/grid.yaml", "detector/paper.yaml", "semantic.h5", "../py.typed"):
    assert (PRESETS / shipped).is_file(), shipped
PYTHON
echo "The wheel works."
