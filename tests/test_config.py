import subprocess
import sys

import pytest

from selsearch_cli import load_config
from selsearch_cli.config import DEFAULT_PRESET, PRESETS, parse_config
from selsearch_cli.errors import UsageError

CLEAN = (
    "strategies:\n  - colour_spaces: [HSV, Lab]\n    similarities: [CTSF]\n    k: [50]\ntop: 10\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "mine.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(path)

    return load


@pytest.mark.parametrize(("preset", "count"), [("single", 1), ("fast", 8), ("quality", 80)])
def test_the_papers_presets(preset, count):
    config = load_config(preset)
    assert len(config.hierarchies) == count
    assert (config.rank, config.min_side) == ("paper", 20)
    assert {(one.scale, one.sigma, one.min_region - one.k) for one in config.hierarchies} == {
        (1, 0.8, 0)
    }


@pytest.mark.parametrize("path", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_presets_use_no_labels_and_survive_their_yaml(path, selsearch, load):
    config = load_config(path.stem)
    assert config.rank != "learned"
    assert parse_config(config.to_yaml(), "stored") == config
    assert load(selsearch("config", path.stem).stdout) == config


def test_the_list_of_presets_marks_the_default(selsearch):
    marked = [line for line in selsearch("config").stdout.splitlines() if "(default)" in line]
    assert [line.split()[0] for line in marked] == [DEFAULT_PRESET]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        CLEAN.lower(),
        CLEAN.replace("[CTSF]", "F+S+T+C").replace("[50]", "5e1").replace("10", "'10'"),
        CLEAN.replace("[50]", "[050]").replace("10", "010"),
        CLEAN.replace("colour_spaces", "colour-spaces"),
    ],
)
def test_configs_as_people_save_them(load, text):
    assert load(text) == load(CLEAN)


def test_rgb_and_normalised_rgb_differ(load):
    assert load(CLEAN.replace("HSV, Lab", "RGB, rgb")).strategies[0].colour_spaces == ("RGB", "rgb")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("colour_spaces", "color_space", "unknown key 'color_space'. Did you mean 'colour_spaces'"),
        ("top", "tpo", "unknown key 'tpo'.* Valid keys: strategies, "),
        ("HSV", "XYZ", "'colour_spaces' is .*XYZ.*one of RGB, I, Lab"),
        ("HSV", "Rgb", "one of RGB, I, Lab"),
        ("CTSF", "CCX", r"'similarities'.*C \(colour\)"),
        ("[50]", "[]", "'k' is .*at least one"),
        ("[50]", ".nan", "'k' is nan"),
        ("[50]", "true", "'k' is True"),
        ("10", "1.5", "'top' is 1.5; use a whole number"),
        ("    k: [50]\n", "", "'k' is missing"),
        ("top: 10", "top: 10\nTop: 20", "repeats 'Top'"),
        ("top: 10", "max_side: 5", "'max_side' is below 'min_side'"),
        ("[50]", str(list(range(1, 3000))), "over 5000 strategies"),
        ("  - ", "\t- ", "not usable YAML"),
        ("10", "!!python/object/apply:os.getcwd []", "not usable YAML"),
        ("10", "[" * 5000, "not usable YAML"),
        (CLEAN, "", "expected 'key: value' lines"),
    ],
    ids=lambda value: value[:12],
)
def test_errors_name_the_file_the_key_and_the_choices(load, old, new, message):
    with pytest.raises(UsageError, match=f"mine.yaml.*{message}"):
        load(CLEAN.replace(old, new))


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}, {0}]}}"])
def test_an_alias_bomb_is_refused(load, level):
    levels = [f"  - &a{i + 1} " + level.format(f"*a{i}") for i in range(40)]
    with pytest.raises(UsageError) as refusal:
        load("\n".join(["top:", "  - &a0 {k: 1}", *levels]))
    assert len(str(refusal.value)) < 1000


def test_options_replace_the_files_values(load):
    assert load_config(load(CLEAN), top=3).top == 3
    assert load_config("fast", max_megapixels=None).max_megapixels is None
    with pytest.raises(UsageError, match="'max_side' is below 'min_side'"):
        load_config("single", max_side=10)
    with pytest.raises(UsageError, match="'top' is 0"):
        load_config("fast", top=0)
    with pytest.raises(UsageError, match=r"neither a YAML file nor a preset. Presets: .*fast"):
        load_config("fats")


def test_a_model_is_found_beside_its_config_and_needs_the_learned_order(load, tmp_path):
    config = load(CLEAN + "rank: learned\nmodel: ranker.h5\n")
    assert config.model_path == tmp_path / "ranker.h5"
    assert load_config(config, rank="paper").model is None
    assert load_config("fast", model="a.h5").rank == load(CLEAN + "model: a.h5").rank == "learned"
    with pytest.raises(UsageError, match="Use 'learned'"):
        load_config("fast", model="ranker.h5", rank="paper")


def test_help_loads_no_heavy_library():
    code = (
        "import sys; from selsearch_cli.cli import main; main(['--help'], standalone_mode=False);"
        "assert not {'numba', 'cv2', 'numpy', 'h5py'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Examples" in shown.stdout
