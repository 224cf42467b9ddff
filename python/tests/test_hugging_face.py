"""Writing Hugging Face's datasets."""

import io
from functools import partial

import datasets
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import write

import resview


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / "images" / ("cat", "dog")[number % 2] / f"{number}.png" for number in range(70)]
    for number, file in enumerate(paths):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(file)
    return paths


@pytest.fixture
def photos(files):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    rows = {"image": list(map(str, files)), "label": [number % 2 for number in range(len(files))]}
    return datasets.Dataset.from_dict(rows, features=features)


def shades(dataset):
    return [Image.open(io.BytesIO(data)).getpixel((0, 0)) for data in dataset["image.bytes"]]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_rows_keep_their_order_images_and_class_names(photos, path, is_streamed):
    source = photos.to_iterable_dataset() if is_streamed else photos
    source = source.filter(lambda row: row["image"].getpixel((0, 0)) != 3).shuffle(seed=1)
    dataset = write(path, source)
    expected = [row["image"].getpixel((0, 0)) for row in source]
    assert shades(dataset) == expected != sorted(expected) and len(expected) == 69
    assert dataset.schema["label"].categories == ("cat", "dog")
    assert dataset["label"].tolist() == [shade % 2 for shade in expected]


@pytest.mark.parametrize("streaming", [False, True])
def test_an_image_folder(files, tmp_path, path, streaming):
    folder = str(tmp_path / "images")
    options = {"split": "train", "cache_dir": str(tmp_path / "cache"), "streaming": streaming}
    dataset = write(path, datasets.load_dataset("imagefolder", data_dir=folder, **options))
    assert sorted(dataset["image.bytes"]) == sorted(file.read_bytes() for file in files)
    assert [row["label"] for row in dataset.records()] == [("cat", "dog")[shade % 2] for shade in shades(dataset)]


def test_a_bare_table_reads_no_file_and_drops_no_image(photos, path):
    table = photos.with_format("arrow")[:32]
    file = path.with_suffix(".parquet")
    pq.write_table(table, file)
    ways = [partial(write, path, rows) for rows in (table, table.to_reader(), table.to_batches()[0])]
    for way in *ways, partial(resview.import_files, file, path):
        with pytest.raises(ValueError, match=r'\.png" and lacks its bytes; .* write the Hugging Face dataset itself'):
            way()
        assert not path.exists()
    resview.import_files(file, path, columns=["image.path"])
    assert len(resview.open(path)) == len(write(path, table.replace_schema_metadata())) == 32


def test_media_within_lists_and_dicts(files, path):
    features = datasets.Features(turns=[{"image": datasets.Image()}], frames=datasets.List(datasets.Image()))
    rows = {"turns": [[{"image": str(files[0])}, {"image": None}], []], "frames": [None, [str(files[1])]]}
    dataset = write(path, datasets.Dataset.from_dict(rows, features=features))
    assert dataset["turns.image.bytes"].tolist() == [[files[0].read_bytes(), None], []]
    assert dataset["frames.bytes"].tolist() == [None, [files[1].read_bytes()]]


def test_a_lost_file_is_named_and_nothing_is_published(photos, files, path):
    files[-1].unlink()
    with pytest.raises(ValueError, match="nothing is published"), resview.Writer(path) as writer:  # noqa: SIM117
        with pytest.raises(FileNotFoundError, match=r"69\.png"):
            writer.write(photos)
    assert not path.exists()


def test_a_stream_without_features(path):
    source = datasets.IterableDataset.from_generator(lambda: ({"n": number} for number in range(2500)))
    source = source.map(lambda row: {"chat": [{"text": str(row["n"])}]})
    assert list(write(path, source).records()) == list(source)


def test_formats_and_what_is_no_dataset(photos, path):
    assert write(path, photos.with_format("numpy", columns=["label"])).columns == ["label"]
    assert write(path, photos.select([])).columns == ["image.bytes", "image.path", "label"]
    with pytest.raises(TypeError, match="transform"):
        write(path, photos.with_transform(lambda batch: batch))
    with pytest.raises(TypeError, match="'train'"):
        write(path, datasets.DatasetDict(train=photos))
