import json


def test_split_writes_disjoint_parts(resview):
    (resview.directory / "in.csv").write_text("id,label\n" + "".join(f"{n},{'ab'[n < 20]}\n" for n in range(100)))
    resview.run("import", "in.csv", "-o", "all.resv")
    (resview.directory / "all.resv").chmod(0o600)
    printed = resview.run("split", "all.resv", "train.resv=0.9", "valid.resv=0.1", "--stratify", "label")
    assert printed == "wrote train.resv: 90 rows\nwrote valid.resv: 10 rows\n"
    train, valid = (
        [json.loads(line) for line in resview.run("head", name, "-n", 100, "--json").splitlines()]
        for name in ("train.resv", "valid.resv")
    )
    assert sorted(row["id"] for row in train + valid) == list(range(100))
    assert [row["label"] for row in valid] == ["b"] * 2 + ["a"] * 8
    assert (resview.directory / "valid.resv").stat().st_mode & 0o077 == 0

    assert "--force" in resview.fails("split", "all.resv", "new.resv=5", "valid.resv=5")
    assert "cannot replace" in resview.fails("split", "all.resv", "./all.resv=5", "--force")
    assert "two parts" in resview.fails("split", "all.resv", "a.resv=5", "./a.resv=5")
    assert "more than 1" in resview.fails("split", "all.resv", "a.resv=0.9", "b.resv=0.2")
    assert resview.run("split", "all.resv", "valid.resv=5", "--force") == "wrote valid.resv: 5 rows\n"
