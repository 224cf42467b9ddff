import numpy as np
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
    batches = batches_of(resview.import_files(tmp_path / "rows.libsvm", path), tmp_path, label="label", qid="qid")
    arrays = {"data": scipy.sparse.csr_matrix(X), "label": Y, "qid": qid}
    assert_same_model(batches, tmp_path, (0, 350, 700, 1000), "rank:ndcg", **arrays)


def test_unusable_columns_are_named(path):
    dataset = write(path, {"x": [1.0, 2.0], "name": ["a", "b"], "y": [1, None]})
    with pytest.raises(TypeError, match="'name' is text"):
        resview.xgboost.DataIter(dataset, label="y")
    with pytest.raises(ValueError, match="'y' has missing values"):
        xgboost.QuantileDMatrix(resview.xgboost.DataIter(dataset, "x", "y"))
