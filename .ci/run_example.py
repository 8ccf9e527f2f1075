"""Usage: run_example.py PAGE TEXT. Run the page's examples, up to the first that has the text."""

import re
import sys
from pathlib import Path

page, text = Path(sys.argv[1]), sys.argv[2]
namespace = {"__name__": "__main__"}
for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
    exec(compile(block, page.name, "exec"), namespace)
    if text in block:
        break
else:
    sys.exit(f"No example in {page} has {text}.")
