import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
from support import write

import resview
import resview.xgboost

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(1000, 8)) * (RANDOM.random((1000, 8)) < 0.6)).astype(np.float32)
Y = (X[:, 0] + X[:, 7] ** 2 > 0.3).astype(np.float32)
WEIGHT = RANDOM.random(1000).astype(np.float32)


class FromMemory(xgboost.DataIter):
    def __init__(self, cuts, cache_prefix, **arrays):
        super().__init__(cache_prefix=str(cache_prefix))
        self.cuts, self.arrays, self.step = cuts, arrays, 0

    def reset(self):
        self.step = 0

    def next(self, input_data):
        if self.step == len(self.cuts) - 1:
            return False
        input_data(**{role: array[slice(*self.cuts[self.step :][:2])] for role, array in self.arrays.items()})
        self.step += 1
        return True


def assert_same_model(batches, tmp_path, cuts=(0, 300, 600, 900, 1000), objective="binary:logistic", **arrays):
    ours, theirs = (
        xgboost.train({"objective": objective, "nthread": 1}, xgboost.ExtMemQuantileDMatrix(source, nthread=1), 5)
        for source in (batches, FromMemory(cuts, tmp_path / "memory", **arrays))
    )
    ours.feature_names = None
    assert "f7" in ours.get_score()
    assert ours.save_raw() == theirs.save_raw()


def batches_of(dataset, tmp_path, *arguments, **roles):
    return resview.xgboost.DataIter(dataset, *arguments, **roles, batch_size=300, cache_prefix=tmp_path / "pages")


def test_dense_columns_with_gaps_and_weights(path, tmp_path):
    dataset = write(path, {"x": X[:, :7], "y": Y, "last": np.ma.masked_equal(X[:, 7], 0), "w": WEIGHT}, page_bytes=8192)
    with_nan = np.column_stack([X[:, :7], np.where(X[:, 7] == 0, np.nan, X[:, 7])])
    batches = batches_of(dataset, tmp_path, label="y", weight="w")
    assert_same_model(batches, tmp_path, data=with_nan, label=Y, weight=WEIGHT)


def test_a_sparse_matrix(path, tmp_path):
    matrix = scipy.sparse.csr_matrix(X)
    batches = batches_of(write(path, {"m": matrix, "y": Y}, page_bytes=8192), tmp_path, "m", "y")
    assert_same_model(batches, tmp_path, data=matrix, label=Y)


def test_imported_libsvm_with_whole_queries(path, tmp_path):
    qid = np.arange(1000) // 70
    with open(tmp_path / "rows.libsvm", "w") as file:
        for row, label, query in zip(X, Y, qid, strict=True):
            print(int(label), f"qid:{query}", *(f"{i + 1}:{value}" for i, value in enumerate(row) if value), file=file)
    batches = batches_of(resview.import_files(tmp_path / "rows.libsvm", path, index_base=1), tmp_path, label="label")
    arrays = {"data": scipy.sparse.csr_matrix(X), "label": Y, "qid": qid}
    assert_same_model(batches, tmp_path, (0, 350, 700, 1000), "rank:ndcg", **arrays)


def test_imported_libsvm_with_weighted_queries(path, tmp_path):
    (tmp_path / "rows.libsvm").write_text("1:0.5 qid:1 0:1\n0:0.5 qid:1 1:1\n1:2 qid:2 0:1\n")
    dataset = resview.import_files(tmp_path / "rows.libsvm", path, weights=True)
    matrix = xgboost.QuantileDMatrix(resview.xgboost.DataIter(dataset, label="label"))
    assert (matrix.get_group().tolist(), matrix.get_weight().tolist()) == ([2, 1], [0.5, 2])


def test_unusable_columns_are_named(path):
    dataset = write(path, {"x": [1.0, 2.0], "name": ["a", "b"], "list": [[1], []], "y": [1, None]})
    with pytest.raises(TypeError, match="'list' is"):
        resview.xgboost.DataIter(dataset, label="y")
    with pytest.raises(TypeError, match="'name' is text"):
        resview.xgboost.DataIter(dataset, "x", "name")
    with pytest.raises(ValueError, match="'y' has missing values"):
        xgboost.QuantileDMatrix(resview.xgboost.DataIter(dataset, "x", "y"))


def trained(batches, **evaluation):
    settings = {"objective": "binary:logistic", "eval_metric": "error", "nthread": 1}
    return xgboost.train(settings, xgboost.QuantileDMatrix(batches), 5, **evaluation)


def accuracy(booster, batches):
    matrix = xgboost.QuantileDMatrix(batches)
    return np.mean((booster.predict(matrix) > 0.5) == matrix.get_label())


def test_columns_in_another_order_are_refused_or_put_right(tmp_path):
    rows = {"a[<]": X[:, 0], "pair": X[:, 1:3], "b": X[:, 7], "y": Y}
    train = resview.xgboost.DataIter(write(tmp_path / "train", rows), label="y")
    booster = trained(train)
    assert booster.feature_names == ["a%5B%3C%5D", "pair.0", "pair.1", "b"]
    test = write(tmp_path / "test", dict(reversed(rows.items())))
    with pytest.raises(ValueError, match="feature_names mismatch"):
        accuracy(booster, resview.xgboost.DataIter(test, label="y"))
    with pytest.raises(ValueError, match="feature_names mismatch"):
        booster.eval(
            xgboost.QuantileDMatrix(resview.xgboost.DataIter(test, label="y"), ref=xgboost.QuantileDMatrix(train))
        )
    assert (
        accuracy(booster, resview.xgboost.DataIter(test, label="y", reference=train)) == accuracy(booster, train) > 0.9
    )


def test_a_model_of_one_matrix_predicts_from_an_array(path):
    booster = trained(resview.xgboost.DataIter(write(path, {"x": X, "y": Y}), label="y"))
    assert np.mean((booster.predict(xgboost.DMatrix(X)) > 0.5) == Y) > 0.9


CITIES = ["zug", "é", "éa", "日本", "日x", "", "bern", None]
POSITIVE = ["é", "日x", "", None]


def cities(path, names, kind):
    """Rows sorted by city, so that no batch sees them all. Only the city tells the label."""
    column = [name for name in names for _ in range(100)]
    stored = column if kind == "text" else pd.Categorical(column, [name for name in names if name is not None])
    noise = np.random.default_rng(len(names)).random((len(column), 2))
    return write(path, {"noise": noise, "city": stored, "y": np.array([name in POSITIVE for name in column])})


@pytest.mark.parametrize("test_kind", ["text", "category"])
@pytest.mark.parametrize("train_kind", ["text", "category"])
@pytest.mark.parametrize("matrix", [xgboost.QuantileDMatrix, xgboost.ExtMemQuantileDMatrix])
def test_categories_agree_between_training_and_test(matrix, train_kind, test_kind, tmp_path):
    def batches(name, names, kind, **role):
        cache = tmp_path / f"{name}-pages" if matrix is xgboost.ExtMemQuantileDMatrix else None
        return resview.xgboost.DataIter(
            cities(tmp_path / name, names, kind), label="y", batch_size=150, cache_prefix=cache, **role
        )

    training_set = batches("train", CITIES, train_kind, training=True)
    train = matrix(training_set)
    assert train.feature_types[2] == "c"
    test = matrix(batches("test", CITIES[:1:-1], test_kind, reference=training_set), ref=train)
    results = {}
    settings = {"objective": "binary:logistic", "eval_metric": "error", "nthread": 1}
    model = xgboost.train(settings, train, 5, evals=[(test, "test")], evals_result=results).save_raw()
    assert results["test"]["error"][-1] == 0
    booster = xgboost.Booster(model_file=model)
    other = resview.xgboost.DataIter(
        cities(tmp_path / "other", CITIES[4:1:-1], test_kind), label="y", reference=booster
    )
    assert accuracy(booster, other) == 1
    rows = {"noise.0": [0.5] * 2, "noise.1": [0.5] * 2, "city": pa.array(["日x", "日本"]).dictionary_encode()}
    assert (booster.inplace_predict(pa.table(rows)) > 0.5).tolist() == [True, False]


@pytest.mark.parametrize("kind", ["text", "category"])
def test_a_new_category_is_missing(kind, tmp_path):
    train = resview.xgboost.DataIter(cities(tmp_path / "train", CITIES, kind), label="y", training=True)
    booster = xgboost.Booster(model_file=trained(train).save_raw())
    test = cities(tmp_path / "test", ["basel", None, "zug", "日x", "日本"], kind).select(["y", "city", "noise"])
    empty = cities(tmp_path / "none", [None], "category")
    for reference in (train, booster):
        matrix = xgboost.DMatrix(batches_of(test, tmp_path, label="y", reference=reference))
        assert (booster.predict(matrix)[::100] > 0.5).tolist() == [True, True, False, True, False]
        del matrix
        assert accuracy(booster, resview.xgboost.DataIter(empty, label="y", reference=reference)) == 1
    with pytest.raises(ValueError, match=r"'city' is categorical.*training=True.*reference="):
        resview.xgboost.DataIter(test, label="y")
    with pytest.raises(ValueError, match="lack, such as 'city'"):
        resview.xgboost.DataIter(test, "noise", "y", reference=booster)
    with pytest.raises(TypeError, match="'city' is categorical in only one"):
        resview.xgboost.DataIter(write(tmp_path / "codes", {"noise": X[:, :2], "city": Y}), reference=booster)


def test_classes_take_the_codes_of_the_reference(tmp_path):
    def batches(name, classes, **options):
        rows = {"x": np.arange(len(classes), dtype="f4"), "y": pd.Categorical(classes, classes)}
        return resview.xgboost.DataIter(write(tmp_path / name, rows), label="y", **options)

    train = batches("train", ["cat", "dog", "fox"], training=True)
    with pytest.raises(ValueError, match="'y' is categorical"):
        batches("unplaced", ["fox", "cat"])
    assert xgboost.QuantileDMatrix(batches("test", ["fox", "cat"], reference=train)).get_label().tolist() == [2, 0]
    with pytest.raises(ValueError, match="class that the reference lacks"):
        xgboost.QuantileDMatrix(batches("new", ["owl"], reference=train))


def test_a_sparse_test_set_takes_the_width_of_the_reference(tmp_path):
    def batches(width, **options):
        dataset = write(tmp_path / str(width), {"m": scipy.sparse.csr_matrix(X[:, :width]), "y": Y})
        return resview.xgboost.DataIter(dataset, "m", "y", **options)

    train = batches(6)
    assert [xgboost.QuantileDMatrix(batches(width, reference=train)).num_col() for width in (4, 8)] == [6, 6]


def test_queries_have_weights(path, tmp_path):
    query = np.arange(1000) // 70
    dataset = write(path, {"x": X, "y": Y, "query": query << 32, "w": WEIGHT[query], "by_row": WEIGHT})
    matrix = xgboost.ExtMemQuantileDMatrix(batches_of(dataset, tmp_path, "x", "y", qid="query", weight="w"))
    assert matrix.get_group().tolist() == [70] * 14 + [20]
    assert matrix.get_weight().tolist() == WEIGHT[:15].tolist()
    assert xgboost.train({"objective": "rank:ndcg"}, matrix, 2).get_score()
    with pytest.raises(ValueError, match="'by_row' varies within a query"):
        xgboost.QuantileDMatrix(resview.xgboost.DataIter(dataset, "x", "y", qid="query", weight="by_row"))


def test_batches_are_sized_by_decoded_bytes(path, monkeypatch):
    monkeypatch.setattr(resview.xgboost, "_BATCH_BYTES", 10_000)
    dataset = write(path, {"x": np.zeros((1000, 24), np.float32), "y": Y}, compression="zstd")
    batches, sizes = resview.xgboost.DataIter(dataset, label="y"), []
    while batches.next(lambda data, **_: sizes.append(len(data))):
        pass
    assert sizes == [100] * 10
