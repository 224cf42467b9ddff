from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from conftest import Command


def table() -> pa.Table:
    rows = np.arange(5000)
    noise = np.random.default_rng(0).integers(-(2**63), 2**63 - 1, len(rows))
    return pa.table({"n": rows % 10, "text": [f"row number {row}" for row in rows], "noise": noise})


def codecs(resview: Command) -> list[str]:
    return [column["codec"] for column in resview.info()["columns"]]


def test_an_import_compresses_and_info_says_how(resview: Command) -> None:
    pq.write_table(table(), "in.parquet")
    resview.load("in.parquet")
    assert codecs(resview) == ["none"] * 3
    assert "none" not in resview.run("info", "out.resv")
    resview.load("in.parquet", "--compression", "ans", "--compression", "text=zstd")
    assert codecs(resview) == ["ans", "zstd", "none"]
    assert pq.read_table(resview.export("back.parquet")).to_pydict() == table().to_pydict()
    column = resview.info()["columns"][0]
    assert column["decoded_bytes"] == 40_000
    [line] = [line.split() for line in resview.run("info", "out.resv").splitlines() if line.startswith("  n ")]
    assert line[:4] == ["n", "i64", "ans", f"{40_000 / column['stored_bytes']:.2f}x"]
    resview.run("verify", "out.resv")
    resview.run("split", "out.resv", "a.resv=0.5", "b.resv=0.5", "--compression", "n,text=zstd")
    assert "zstd" in resview.run("info", "a.resv")


def test_a_dataset_is_recompressed_and_back(resview: Command) -> None:
    np.savez("in.npz", w=np.arange(9000.0) % 5, empty=np.zeros((0, 3)))
    pq.write_table(table(), "in.parquet")
    for source in ("in.npz", "in.parquet"):
        resview.load(source)
        plain = resview.info()
        Path("out.resv").replace("old.resv")
        assert "wrote" in resview.run("import", "old.resv", "-o", "new.resv", "--compression", "ans")
        assert "up to date" in resview.run("import", "old.resv", "-o", "new.resv", "--compression", "ans")
        assert Path("new.resv").stat().st_size < plain["bytes"] * 0.7
        resview.load("new.resv", "--compression", "none")
        assert resview.info()["id"] == plain["id"]
    assert "import it alone with --compression" in resview.refuses("old.resv")
    assert "copied whole" in resview.refuses("old.resv", "--compression", "ans", "--columns", "n")
    assert "replace its own source" in resview.refuses("out.resv", "--compression", "ans")
    assert "zstd, ans and none" in resview.call("import", "old.resv", "-o", "x.resv", "--compression", "lz4").stderr
