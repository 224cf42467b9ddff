import re

import pytest
from support import ROOT, python


@pytest.mark.parametrize("page", ["python.md", "python-derived.md", "python-frameworks.md"])
def test_the_code_on_a_page_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) >= 4
    python("-c", "\n".join(blocks), cwd=tmp_path)
