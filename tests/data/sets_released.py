"""Store data sets of version 2, as `sets_released.tar.xz` holds them. With the release on PYTHONPATH:

cd EMPTY_FOLDER
python CHECKOUT/tests/data/sets_released.py && tar cJf CHECKOUT/tests/data/sets_released.tar.xz *
"""

from pathlib import Path

from PIL import Image

from data_synth import merge
from data_synth.assemble import assemble
from data_synth.join import Joining
from data_synth.rows import page_row
from ucr import Block

KEYS = {"seed": 0, "single_share": 0.5, "min_pages": 2, "max_pages": 3}

# The same twelve images under two sets of names. Their join has some of them in both splits.
for name in ("labelled", "corrected"):
    rows = [
        page_row(Image.new("RGB", (32, 48), (n,) * 3), [Block("text", f"{name} {n}")], f"{name}/{n}", name)
        for n in range(12)
    ]
    assemble(rows, Joining(eval_share=0.3, **KEYS), Path(name))
merge.run(merge.Settings(inputs=[Path("labelled"), Path("corrected")], out=Path("leaking"), **KEYS))
for report in Path().glob("*/report.html"):
    report.write_text("")
