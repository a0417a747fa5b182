import shutil
from pathlib import Path

import pytest

from proxydeck.errors import InputError
from proxydeck.themes import loader

SAMPLE = Path(__file__).parents[1] / "samples" / "themes" / "v1.toml"


@pytest.fixture
def folder():
    loader.user_folder().mkdir(parents=True)
    return loader.user_folder()


def contrast(one, other):
    def luminance(colour):
        parts = (value / 255 for value in colour.get_truecolor())
        red, green, blue = (v / 12.92 if v <= 0.04045 else ((v + 0.055) / 1.055) ** 2.4 for v in parts)
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05

    low, high = sorted(map(luminance, (one, other)))
    return high / low


@pytest.mark.parametrize("name", loader.BUILT_IN)
def test_a_built_in_theme_styles_everything(name):
    assert set(loader.load(name).styles) == set(loader.NAMES)


@pytest.mark.parametrize(("name", "least"), [("dark", 4), ("light", 4), ("colour-blind", 4), ("high-contrast", 6)])
def test_text_is_legible_on_every_background(name, least):
    styles = loader.load(name).styles
    for part in set(loader.NAMES) - {"rule", "bar", "selected"}:
        for background in ("text", "bar", "selected"):
            assert contrast(styles[part].color, styles[background].bgcolor) >= least, (part, background)


def test_the_16_colour_theme_keeps_to_them():
    colours = [colour for s in loader.load("16-color").styles.values() for colour in (s.color, s.bgcolor) if colour]
    assert colours and all(colour.is_default or colour.number < 16 for colour in colours)


def test_a_users_theme_extends_a_built_in_one(folder):
    shutil.copy(SAMPLE, folder / "Prod.toml")
    styles = loader.load("PROD").styles
    assert styles["bar"].bgcolor.name == "#ffd7d7" and styles["writer"] == loader.load("light").styles["writer"]
    assert loader.available() == [*loader.BUILT_IN, "prod"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "mine.toml:1: write version = 1"),
        ("version = 2", "Upgrade proxydeck"),
        ("version = 1\nwriter = 'red'", r"mine.toml:2: unknown key 'writer'. Styles go under \[styles\]"),
        ("version = 1\nextends = 'mine'", "only a built-in theme"),
        ("version = 1\nextends = ['dark']", "only a built-in theme"),
        ("version = 1\nstyles = 3", "table is expected"),
        ("version = 1\n[styles]\nwritr = 'red'", "mine.toml:3: .* Did you mean writer"),
        ("version = 1\n[styles]\nwriter = 'reddish'", "mine.toml:3: 'reddish' is not a style"),
        ("version = 1\n[styles]\nwriter = 'link http://x'", "is not a style"),
        ("version = 1\n[styles]\nwriter = 7", "is not a style"),
        ("version = ", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(folder, text, message):
    (folder / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        loader.load("mine")


def test_an_unknown_theme_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean light"):
        loader.load("ligth")
