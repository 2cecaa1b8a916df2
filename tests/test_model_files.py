"""UAI, OpenGM and .npz files: round trips, the ways people save them, and damage."""

import gzip
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from naive import KINDS, random_grid, random_model

import fieldwalk as fw
from fieldwalk.models.costs import PottsCost

UAI = "MARKOV\n3\n2 3 2\n3\n1 0\n2 1 0\n3 0 1 2\n\n2\n0.25 0.75\n\n6\n1 2 3 4 0 6\n\n12\n" + "0.5 1.5 1 " * 4 + "\n"


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_a_uai_energy_is_minus_the_log_of_the_product(tmp_path):
    model = fw.load(saved(tmp_path, "model.uai", UAI))
    assert model.energy([1, 0, 1]) == pytest.approx(-np.log(0.75 * 2 * 1.5))
    assert model.energy([0, 2, 0]) == np.inf


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("é model.UAI", UAI.replace("\n", "\r\n")),
        ("a.uai", "\ufeff" + UAI.replace("\n", "\r").lower()),
        ("a.b.uai", UAI.replace("\n", "\t").replace("0.25", "2.5E-1").strip()),
        ("a.uai.gz", gzip.compress(UAI.encode(), mtime=0)),
    ],
)
def test_other_ways_of_saving_a_uai_file(tmp_path, name, content):
    assert fw.load(saved(tmp_path, name, content)).energy([0, 1, 1]) == pytest.approx(-np.log(0.25 * 3 * 0.5))


@pytest.mark.parametrize("evidence", ["2 0 1 2 0", "1\n2 0 1 2 0\n", {0: 1, 2: 0}])
def test_evidence(tmp_path, evidence):
    source = evidence if isinstance(evidence, dict) else saved(tmp_path, "a.evid", evidence)
    assert fw.minimize(fw.load(saved(tmp_path, "a.uai", UAI), source)).labels.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("content", "evidence", "message"),
    [
        (UAI.replace("0.75", "0,75"), "0", "line 10: the entries of factor 0"),
        (UAI.replace("0.75", "-1"), "0", "line 10"),
        (UAI.replace("2 1 0", "2 1 3"), "0", "line 6: a variable of factor 1"),
        (UAI.replace("\n6\n", "\n5\n"), "0", "line 12: factor 1 should have 6"),
        (UAI + "7", "0", "should end"),
        ("MARKOV 99999999999 2 2", "0", "only 2 words follow"),
        ("MARKOV 3 9999 9999 9999 1 3 0 1 2 999700029999 1", "0", "only 1 words follow"),
        (UAI, "1 1 3", "no variable 1 with a label 3"),
        (UAI, "2 0 1 0 0", "two labels"),
        (UAI, "2\n1 0 1\n1 0 0", "neither"),
    ],
)
def test_malformed_uai_files_name_the_place(tmp_path, content, evidence, message):
    with pytest.raises(ValueError, match=message):
        fw.load(saved(tmp_path, "a.uai", content), saved(tmp_path, "a.evid", evidence))


@pytest.mark.parametrize("suffix", [".npz", ".uai", ".uai.gz", ".h5"])
@pytest.mark.parametrize("kind", KINDS)
def test_round_trips_keep_every_energy(tmp_path, kind, suffix):
    rng = np.random.default_rng(1)
    for hard in (0, 0, 0.02):
        model, plain = random_model(kind, rng, hard=hard)
        model.save(tmp_path / f"model{suffix}")
        again = fw.load(tmp_path / f"model{suffix}")
        for labels in rng.permutation(plain.states())[:20]:
            assert again.energy(labels.reshape(again.shape)) == pytest.approx(plain.energy(labels))


def test_npz_keeps_masks_spacing_and_label_costs(tmp_path):
    rng = np.random.default_rng(1)
    options = {
        "mask": rng.random((6, 7)) < 0.8,
        "spacing": (2, 3),
        "connectivity": 2,
        "weights": fw.contrast(rng.random((6, 7))),
    }
    model = random_grid(rng, (6, 7), 3, fw.Quadratic(0.5), **options).with_label_costs([1, 2, 3])
    model.save(tmp_path / "model.npz")
    again, labels = fw.load(tmp_path / "model.npz"), rng.integers(0, 3, (6, 7))
    assert again.energy(labels) == model.energy(labels) and np.array_equal(again.live, model.live)


def test_a_file_of_format_version_1_opens(request):
    model = fw.load(request.path.parent / "files" / "version-1.npz")
    assert (model.shape, model.energy([[0, 2, 1], [1, 0, 0]])) == ((2, 3), 51.5)


@pytest.mark.parametrize(("shape", "connectivity"), [((5, 7), 1), ((5, 7), 2), ((3, 4, 5), 1)])
def test_an_opengm_grid_comes_back_as_one(tmp_path, shape, connectivity):
    rng = np.random.default_rng(2)
    model = random_grid(rng, shape, 3, weights=fw.contrast(rng.random(shape)), connectivity=connectivity)
    model.save(tmp_path / "model.h5")
    again, labels = fw.load(tmp_path / "model.h5"), rng.integers(0, 3, shape)
    assert isinstance(again, fw.Grid) and isinstance(again.field.cost, PottsCost)
    assert again.energy(labels) == pytest.approx(model.energy(labels), rel=1e-13)


@pytest.mark.parametrize("suffix", [".npz", ".uai", ".uai.gz", ".h5"])
def test_truncated_files_give_a_value_error(tmp_path, suffix):
    rng, path = np.random.default_rng(3), tmp_path / f"model{suffix}"
    random_model("higher order", rng)[0].save(path)
    whole = path.read_bytes()
    for length in rng.integers(0, len(whole) - 30, 25):
        with pytest.raises(ValueError, match=path.name):
            fw.load(saved(tmp_path, path.name, whole[:length]))


@pytest.mark.parametrize("suffix", [".uai", ".h5"])
def test_a_changed_number_gives_a_model_or_a_value_error(tmp_path, suffix):
    rng, path, refused = np.random.default_rng(4), tmp_path / f"model{suffix}", 0
    model = random_model("higher order", rng)[0]
    for _ in range(120):
        model.save(path)
        number = int(rng.choice([0, 1, 5, 99, 2**31, 2**62]))
        if suffix == ".uai":
            words = path.read_text().split()
            words[rng.integers(60)] = str(number)
            path.write_text(" ".join(words))
        else:
            with h5py.File(path, "r+") as file:
                dataset = file["gm"][
                    rng.choice(["header", "numbers-of-states", "factors", "function-id-16000/indices"])
                ]
                dataset[rng.integers(len(dataset))] = number
        try:
            assert isinstance(fw.load(path), fw.Model)
        except ValueError:
            refused += 1
    assert refused > 60


def test_headers_that_claim_more_than_the_file_holds(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["gm/header"] = np.array([2, 0, 10**9, 0, 0], np.uint64)
        file.create_dataset("gm/numbers-of-states", (10**9,), np.uint64, chunks=True)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("unary.npy", "w") as entry:
        np.lib.format.write_array_header_1_0(entry, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    for name in ("a.h5", "a.npz"):
        with pytest.raises(ValueError, match="claims"):
            fw.load(tmp_path / name)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    path = saved(tmp_path, "model.npz", "precious")
    monkeypatch.setattr(np, "savez", lambda partial, **arrays: partial.write_text("half") / 0)
    with pytest.raises(ZeroDivisionError):
        fw.Grid([[0, 1]], fw.Potts(1)).save(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.npz", "precious")]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_every_opengm_function_type(data, dtype):
    model = fw.load(data / "opengm" / f"alltypes-{dtype}.h5")
    rows = np.loadtxt(data / "opengm" / f"alltypes-{dtype}.txt")
    assert [model.energy(row[:5]) for row in rows] == pytest.approx(rows[:, 5].tolist())


def test_auto_finds_the_best_known_inpaintings(data):
    models = [fw.load(data / "opengm" / f"triplepoint4-plain-ring{name}.h5") for name in ("", "-inverse")]
    assert all(model.shape == (120, 120) for model in models)
    assert [fw.minimize(model).energy for model in models] == pytest.approx([484.590667, 424.115008])


def test_a_uai_model_with_evidence_matches_its_published_answers(data):
    stem = data / "uai" / "mar" / "Promedus_24.uai"
    post = fw.sample(fw.load(stem, f"{stem}.2010.evid"))
    exact = np.array(stem.with_suffix(".uai.MAR").read_text().split()[2:], float).reshape(-1, 3)[:, 1:]
    np.testing.assert_allclose(post.marginals, exact, atol=1e-6)
    assert post.log_z / np.log(10) == pytest.approx(-5.86181, abs=1e-5)


_SAVE_WITH_LITTLE_ROOM = """
import pathlib, resource, sys
import numpy as np
import fieldwalk as fw

model = fw.Grid(np.random.default_rng(0).random((20, 20, 3)), fw.Potts(1))
_, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
for suffix in (".h5", ".npz", ".uai", ".uai.gz"):
    path = pathlib.Path(sys.argv[1], "model" + suffix)
    model.save(path)
    old = path.read_bytes()
    for room in (0, 100, 4096, len(old) // 2, len(old) - 20):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, hard_limit))
        try:
            model.save(path)
        except OSError:
            print("kept" if path.read_bytes() == old else "damaged")
        resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no limit on a file's size")
def test_saving_on_a_full_disk_is_an_error_that_leaves_the_old_file(tmp_path):
    done = subprocess.run([sys.executable, "-c", _SAVE_WITH_LITTLE_ROOM, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["kept"] * 20), done.stderr
    assert len(list(tmp_path.iterdir())) == 4
