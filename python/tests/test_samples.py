"""Plain text, folders of images or audio, and WebDataset tars, from the real writers."""

import gzip
import io
import lzma
import os
import re
import tarfile
import wave
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import webdataset
from PIL import Image
from support import ROOT, python, run

import resview


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(source, **options):
    return pa.table(resview.import_files(source, "out.resv", **options)).to_pydict()


def refused(source, message, **options):
    with pytest.raises((resview.Error, OSError, ValueError), match=message):
        resview.import_files(source, "refused.resv", **options)
    assert not Path("refused.resv").exists()


def put(name, contents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(contents)


def images(*names):
    for shade, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (shade % 256, shade // 256, 0)).save(name)


LINES = ["It was, she said, late.", "", '  "Quoted", café\t', "NA", "1\u20282", "", "", "# the end"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("last", [True, False])
def test_a_line_is_a_row(encoding, ending, last):
    put("a.txt", (ending.join(LINES) + ending * last).encode(encoding))
    assert rows("a.txt", format="lines") == {"text": LINES}


def test_lines_of_a_folder_across_chunks():
    many = [str(number) * (number % 4) for number in range(300_000)]
    put("d/1.txt.gz", gzip.compress("".join(f"{line}\r\n" for line in many).encode()))
    put("d/2.txt", b"\n\n")
    put("d/3.txt", b"")
    put("d/10.md", b"last")
    put("d/README.md", b"about")
    put("d/index.bin", b"\0\1")
    assert rows("d", format="lines") == {"text": [*many, "", "", "last"]}
    assert rows("d/3.txt", format="lines") == {"text": []}


@pytest.mark.parametrize("format", ["lines", "files"])
def test_text_in_another_encoding(format):
    put("a.txt", "one\ncafé".encode("cp1252"))
    refused("a.txt", r"a\.txt.*line 2.*--encoding", format=format)
    assert rows("a.txt", format=format, encoding="windows-1252")["text"][-1].endswith("café")
    put("b.txt", "one".encode("utf-16-le"))
    refused("b.txt", r"b\.txt.*utf-16le", format=format)


def test_a_file_is_a_row():
    texts = {"a/1.txt": "one\r\n\r\ntwo\n", "a/test_it.py": "pass", "b/empty.txt": ""}
    for name, text in texts.items():
        put(f"d/{name}", text.encode())
    images("d/a/figure.png")
    assert rows("d", format="files") == {"text": list(texts.values()), "path": list(texts)}


@pytest.mark.parametrize(
    "prose",
    [
        "It was late, and dark, and cold.\nNobody came.\nThen, at last, a knock.\nWell, no.\nYes, it was, I say.\n",
        "CHAPTER I\n\nIt was late, and dark.\nNobody came.\nThen, at last, a knock, or two.\n",
        "[Enter a ghost]\nWho is there?\n",
    ],
)
def test_prose_is_refused_with_the_formats_for_it(prose):
    put("a.txt", prose.encode())
    refused("a.txt", r"a\.txt.*--format lines.*--format files")


def test_a_folder_for_each_class(caplog):
    names = ["10/a.png", "2/_DSC1.JPG", "2/test_1.webp", "bullet_train/deep/a.png", "test_tube/a.gif", "train/a.bmp"]
    images(*(f"d/{name}" for name in names), "d/.thumbnails/a.png", "d/_rejected/a.png")
    put("d/classes.txt", b"a\nb\n")
    assert rows("d") == {
        "data": [Path("d", name).read_bytes() for name in sorted(names, key=lambda name: name[0] != "2")],
        "path": sorted(names, key=lambda name: name[0] != "2"),
        "label": ["2", "2", "10", "bullet_train", "test_tube", "train"],
    }
    dataset = resview.open("out.resv")
    assert list(dataset.schema["label"].categories) == ["10", "2", "bullet_train", "test_tube", "train"]
    assert dataset[:]["label"].tolist() == [1, 1, 0, 2, 3, 4]
    assert "classes.txt" in caplog.text
    assert "_rejected" in caplog.text


def test_audio_and_files_outside_the_classes(caplog):
    for name in ["d/loose.wav", "d/no/a.wav", "d/yes/a.wav"]:
        put(name, b"")
        with wave.open(name, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes(name.encode() * 2)
    assert rows("d")["label"] == [None, "no", "yes"]
    assert "loose.wav" in caplog.text
    assert rows("d/yes") == {"data": [Path("d/yes/a.wav").read_bytes()], "path": ["a.wav"]}
    assert rows("d/*/*.wav")["label"] == rows(["d/no", "d/yes"])["label"] == ["no", "yes"]
    assert rows(["d/no/a.wav", "d/yes/a.wav"])["label"] == ["no", "yes"]


def test_splits_share_their_codes():
    images("d/train/car/a.png", "d/train/train/a.png", "d/val/train/a.png", "d/test/images/a.png")
    refused("d", r'splits \["test", "train", "val"\]')
    assert rows("d", split="train")["label"] == rows("d/train")["label"] == ["car", "train"]
    assert resview.import_files("d", "val.resv", split="validation")[:]["label"].tolist() == [1]
    assert list(rows("d", split="test")) == ["data", "path"]
    assert rows("d", split="all")["label"] == [None, "car", "train", "train"]


@pytest.mark.parametrize(
    ("layout", "other"),
    [
        ("{split}/{label}", "extra"),
        ("images/{split}/{label}", "test"),
        ("{label}/{split}", "test"),
        ("seg_{split}/seg_{split}/{label}", "test"),
        ("{split}/{label}/images", "test"),
        ("{split}/year=2020/{label}", "test"),
    ],
)
def test_other_layouts_of_splits(layout, other):
    folders = [layout.format(split=split, label=label) for split in ["train", other] for label in ["cat", "dog"]]
    images(*(f"d/{folder}/a.png" for folder in folders))
    refused("d", "splits")
    table = rows("d", split="train")
    assert table["label"] == ["cat", "dog"]
    assert table["path"] == [f"{folder}/a.png" for folder in folders[:2]]


def test_many_files_keep_their_labels_and_partitions():
    names = [f"year={2020 + number // 1100}/{'ab'[number % 1100 // 550]}/{number}.png" for number in range(2200)]
    images(*(f"d/{name}" for name in names))
    table = rows("d")
    assert table["path"] == names
    assert table["data"] == [Path("d", name).read_bytes() for name in names]
    assert [f"year={year}/{label}" for year, label in zip(table["year"], table["label"], strict=True)] == [
        name.rpartition("/")[0] for name in names
    ]


def test_a_renamed_class_is_imported_again():
    images("a.png", "d/dog/a.png")
    Path("d/cat").mkdir()
    Path("d/cat/a.png").symlink_to("../../a.png")
    assert rows("d")["label"] == ["cat", "dog"]
    Path("d/cat").rename("d/cow")
    assert rows("d")["label"] == ["cow", "dog"]


@pytest.mark.parametrize("output", ["out.resv", "d/cat/out.resv"])
def test_only_a_changed_folder_is_imported_again(output):
    images("d/cat/a.png", "d/cat/b.png", "d/dog/a.png", "d/dog/b.png")
    resview.import_files("d", output)
    written = Path(output).stat().st_mtime_ns
    resview.import_files("d", output)
    assert Path(output).stat().st_mtime_ns == written
    edited = Path("d/dog/b.png").read_bytes()[:-1] + b"?"
    put("d/dog/b.png", edited)
    assert resview.import_files("d", output)[:]["data"][3] == edited


def test_a_table_beside_images_is_the_data(caplog):
    images("d/cat/a.png", "d/dog/a.png")
    put("d/sizes.csv", b"width,height\n4,4\n")
    assert rows("d") == {"width": [4], "height": [4]}
    assert "--format media" in caplog.text
    assert rows("d", format="media")["label"] == ["cat", "dog"]


@pytest.mark.parametrize("fault", ["empty", "pointer", "loop", "self", "dangling", "unreadable"])
def test_a_bad_file_is_named(fault):
    images("d/cat/a.png", "d/dog/a.png")
    bad = Path("d/dog/bad.png")
    if fault in ("empty", "pointer"):
        bad.write_bytes(b"" if fault == "empty" else b"version https://git-lfs.github.com/spec/v1\n")
    elif fault == "unreadable":
        images(bad)
        bad.chmod(0)
        if os.access(bad, os.R_OK):
            pytest.skip("this user can read any file")
    else:
        bad.symlink_to({"loop": "..", "self": "bad.png", "dangling": "gone.png"}[fault])
    refused("d", r"bad\.png")


def test_a_pattern_refuses_a_loop_and_prefers_a_folder_to_a_link():
    images("d/cat/a.png", "d/dog/a.png")
    Path("d/a").symlink_to("dog")
    assert rows("d/**/*.png")["label"] == ["cat", "dog"]
    Path("d/cat/up").symlink_to("..")
    refused("d/**/*.png", "up.*loops")


def shards(pattern, count, maxcount=1000):
    rng = np.random.default_rng(0)
    Path(pattern).parent.mkdir(exist_ok=True)
    with webdataset.ShardWriter(pattern, maxcount=maxcount, verbose=0) as writer:
        for number in range(count):
            sample = {"__key__": f"{'long' * (number % 40)}/v1.0/{number}", "cls": number - 3, "json": {"n": number}}
            sample["png"] = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
            if number % 3:
                sample["txt"] = "é" * (number % 5)
            if number == count - 1:
                sample["Depth.NPY"] = b"late"
            writer.write(sample)
    return sorted(map(str, Path(pattern).parent.iterdir()))


def archive(name, *members):
    with tarfile.open(name, "w") as tar:
        for member, contents in members:
            info = tarfile.TarInfo(member)
            info.size = len(contents)
            tar.addfile(info, io.BytesIO(contents))


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_tars_read_as_webdataset_reads_them(ending):
    files = shards(f"d/%03d.{ending}", 900, maxcount=400)
    put("d/sizes.json", b'{"000.tar": 400}')
    samples = list(webdataset.WebDataset(files, shardshuffle=False))
    decoders = {"__key__": str, "cls": int, "depth.npy": bytes, "json": bytes.decode, "png": bytes, "txt": bytes.decode}
    expected = {
        name: [decode(sample[name]) if name in sample else None for sample in samples]
        for name, decode in decoders.items()
    }
    assert len(samples) == 900
    assert rows("d") == expected
    chosen = rows("d", columns=["depth.npy", "cls"], cast={"cls": "int16"}, rename={"cls": "label"})
    assert chosen == {"depth.npy": expected["depth.npy"], "label": expected["cls"]}


def test_tars_by_split_and_in_other_wrappings():
    archive("a.tar", ("a.cls", b"1\n"))
    put("d/train-000.tar.xz", lzma.compress(Path("a.tar").read_bytes()))
    put("d/test-000.tgz", gzip.compress(Path("a.tar").read_bytes()))
    put("shard", Path("a.tar").read_bytes())
    refused("d", "splits")
    assert rows("d", split="train") == rows("d", split="test") == rows("shard") == {"__key__": ["a"], "cls": [1]}


def test_a_name_is_only_a_key(caplog):
    members = ["__meta__/a.txt", "../up.txt", "x/._up.txt", "README", "again.txt", "b.txt", "again.txt"]
    Path("d").mkdir()
    archive("d/a.tar", *((name, b"x") for name in members))
    assert rows("d/a.tar")["__key__"] == ["../up", "again", "b", "again"]
    assert "__meta__" in caplog.text
    assert not list(Path().rglob("up.txt"))


def test_a_tar_cut_anywhere_is_refused():
    archive("whole.tar", ("a.jpg", b"x" * 700), ("a.cls", b"1"), ("b.jpg", b"y" * 512))
    whole = Path("whole.tar").read_bytes()
    for length in [0, 100, 512, 900, 1300, 1536, 2048, 2560, 3072, 3584, 3600]:
        put("cut.tar", whole[:length])
        refused(["whole.tar", "cut.tar"], r"cut\.tar.*(cut short|empty)")
    put("cut.tar.gz", gzip.compress(whole)[:-4])
    refused("cut.tar.gz", r"cut\.tar\.gz")
    put("joined.tar", whole * 2)
    refused("joined.tar", r"joined\.tar.*end mark")
    put("damaged.tar", whole[:1540] + b"?" + whole[1541:])
    refused("damaged.tar", r'damaged\.tar.*after the member "a\.jpg"')


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("a.cls", b"cat")], r'"cat" is no integer.*a\.cls'),
        ([("a.txt", b"\xff")], r"not UTF-8.*a\.txt"),
        ([("a.jpg", b"1"), ("a.JPG", b"2")], r"two members.*a\.JPG"),
        ([("a.jpg", b"1"), ("b.jpg", b"2"), ("a.cls", b"3")], r'"a" are not next to each other'),
        ([("README", b"")], "no rows"),
        ([(f"a.{number}", b"") for number in range(4097)], "too many extensions"),
    ],
)
def test_a_bad_member_is_named(members, message):
    archive("a.tar", *members)
    refused("a.tar", rf"a\.tar.*{message}")


def test_a_tar_from_gnu_tar_and_beside_its_contents():
    images("d/set/cat/1.png", "d/set/dog/2.png")
    put("d/set/cat/1.txt", b"a cat")
    run("tar", "--sort=name", "-cf", "d/set.tar", "-C", "d", "set")
    assert rows("d/set.tar", columns=["__key__", "txt"]) == {
        "__key__": ["set/cat/1", "set/dog/2"],
        "txt": ["a cat", None],
    }
    assert rows("d")["label"] == ["cat", "dog"]


def test_the_recipes_for_files_run():
    page = (ROOT / "docs" / "coming-from.md").read_text()
    section = page.partition("## Text, image folders and WebDataset")[2].partition("\n## ")[0]
    put("corpus/a.txt", b"one\n\ntwo\n")
    shards("shards/%03d.tar", 10)
    rng = np.random.default_rng(0)
    for split, count in [("train", 96), ("val", 16)]:
        for channel, name in enumerate(["red", "green", "train"]):
            Path("photos", split, name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(128, size=(40 + number % 7, 48, 3), dtype=np.uint8)
                pixels[..., channel] += 100
                Image.fromarray(pixels).save(f"photos/{split}/{name}/{number}.jpg")
    check = """
assert (len(lines), len(documents), len(samples), len(train)) == (3, 1, 10, 288)
val = resview.import_files("photos", "val.resv", split="val")
images, labels = decode(val[:], np.random.default_rng(0))
assert model(images).argmax(1).tolist() == labels.tolist() == [0] * 16 + [1] * 16 + [2] * 16
"""
    python("-c", "\n".join([*re.findall(r"```python\n(.*?)```", section, re.DOTALL), check]))
