from pathlib import Path

import pytest
from samples import QUICK_FLAGS

from adakit import InputError
from adakit.settings import FIELDS, load_settings

ROOT = Path(__file__).parents[2]


def test_keywords_override_the_file_whose_paths_are_relative_to_it(tmp_path):
    config = tmp_path / "a.toml"
    text = 'source = "day"\nlambda = 2\nbatch-size = 8\nseed = 1\n[set.adversarial]\nramp = 0\nbound = 1\n'
    config.write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    settings = load_settings(config, seed=5, set=["adversarial.bound=inf"])
    assert (settings.source, settings.lambda_, settings.batch_size) == ((str(tmp_path / "day"),), 2, 8)
    assert (settings.seed, settings.set) == (5, {"adversarial.ramp": 0, "adversarial.bound": "inf"})


def test_every_setting_is_a_flag_and_is_documented(cli):
    help_text, manual = cli("run", "--help").stdout, (ROOT / "docs" / "settings.md").read_text()
    for key in FIELDS:
        assert f"--{key.replace('_', '-')} " in help_text and f"`--{key.replace('_', '-')}" in manual


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_examples_are_valid(example):
    assert load_settings(example) != load_settings()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--loss confuson", "Did you mean 'confusion'"),
        ("--backbone lennet", "Did you mean 'lenet'"),
        ("--backbone timm:resnet_18", "Did you mean 'resnet18'"),
        ("--split pol2", "Did you mean 'pool2'"),
        ("--split pool1 --freeze pool2", "--freeze"),
        ("--set global.layer=1", "Did you mean 'layers'"),
        ("--set global.layers=many", "global.layers"),
        ("--set global.layers=-5", "Cannot remove 5 layers"),
        ("--set patch.width=3", "does not use"),
        ("--set nonsense", "PLUGIN.OPTION=VALUE"),
        ("--steps 0", "steps"),
        ("--lr nan", "lr"),
        ("--warmup-steps 6", "--warmup-steps"),
        ("--image-size big", "image-size"),
        ("--image-size 8x8", "--image-size"),
        ("--device abacus", "--device"),
        ("--free-space red", "--free-space"),
        ("--backbone fcn_vgg16", "cannot do classification"),
        ("--weights w.pt --no-pretrained", "not both"),
        ("--target-test nowhere", "nowhere does not exist"),
        ("--config nowhere.toml", "nowhere.toml"),
    ],
)
def test_bad_settings_exit_with_2_and_write_nothing(cli, tmp_path, day, dusk, flags, message):
    out = tmp_path / "run"
    result = cli("run", "--source", day, "--target", dusk, "--out", out, *QUICK_FLAGS, *flags.split(), status=2)
    assert message in result.stderr and not result.stdout and not out.exists()


@pytest.mark.parametrize(
    ("text", "message"), [("stpes = 3", "Did you mean 'steps'"), ("steps = ", "TOML"), ("#" * 1_000_001, "limit")],
    ids=["misspelt", "broken", "huge"],
)  # fmt: skip
def test_bad_settings_files_are_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.toml: .*{message}"):
        load_settings(tmp_path / "bad.toml")
