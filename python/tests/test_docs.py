import re

import pytest
from support import ROOT, python


@pytest.mark.parametrize("page", ["python.md", "python-derived.md", "python-frameworks.md"])
def test_the_code_on_a_page_runs(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert len(blocks) >= 4
    python("-c", "\n".join(blocks), cwd=tmp_path)


def test_the_code_on_compression_runs(tmp_path):
    [block] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "compression.md").read_text(), re.DOTALL)
    python("-c", block, cwd=tmp_path)


@pytest.mark.parametrize("heading", ["safetensors", "Hugging Face datasets"])
def test_the_code_for_those_who_come_from_another_tool_runs(heading, tmp_path):
    section = (ROOT / "docs" / "coming-from.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [block] = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    python("-c", block, cwd=tmp_path)
