import numpy as np
from scipy.spatial.distance import cdist

from common.evaluation.embedding import same_site_share, tsne
from common.evaluation.network_figures import code_tables


def test_tsne_keeps_neighbours_and_separates_clusters():
    random = np.random.default_rng(0)
    cluster = np.repeat(np.arange(3), 20)
    features = random.normal(size=(60, 10)) + 10 * np.eye(10)[cluster]
    distances = cdist(*[tsne(features)] * 2)
    assert (cluster[np.argsort(distances, axis=1)[:, :10]] == cluster[:, None]).all()


def test_tsne_lays_out_the_features_of_a_dead_network_and_of_two_patches():
    assert np.isfinite(tsne(np.zeros((12, 5), np.float32))).all()
    assert tsne(np.eye(2)).shape == (2, 2)


def test_a_patients_own_patches_are_not_its_neighbours():
    features = np.array([[0], [0.1], [1], [1.1], [5]])
    assert same_site_share(features, list("aabbb"), list("ppqqr")) == 1 / 5


def test_codes_become_a_confusion_matrix_and_a_ranking():
    codes = {"a": [[0.6, 0.3, 0.1], [0.2, 0.1, 0.7]], "b": [[0.1, 0.8, 0.1]], "new": [[0.3, 0.1, 0.6]]}
    seeds = [{"sources": ["a", "b", "c"], "codes": each} for each in (codes, {"new": [[0.2, 0.3, 0.5]]})]
    found = code_tables(["new"], seeds)
    assert found["confusion"] == [[50, 0, 50], [0, 100, 0], None]
    assert found["rankings"] == {"new": [[0, 50, 50], [0, 50, 50], [100, 0, 0]]}
    assert found["patches"] == {"a": 2, "b": 1, "c": 0, "new": 2}
