import numpy as np
import pytest

from xengine.captures import open_capture
from xengine.model import Array, Band, Site, Telescope
from xengine.model.array_file import load_array

TOML = """\
name = "Trio"
antennas = "antennas.csv"
polarizations = ["x", "y"]

[site]
latitude_deg = 40.8
longitude_deg = -121.5
height_m = 1000

[band]
channels = 4
first_channel_hz = 1.4e9
channel_width_hz = -5e5
"""
CSV = """\
name,east_m,north_m,up_m,delay_x_ns,delay_y_ns,bad
1a,0.5,-2.25,0,10,11,
1b,100.125,3,1,0,0,y
2a,-7,40.5,0.25,2,4,xy
"""
POSITIONS = ((0.5, -2.25, 0), (100.125, 3, 1), (-7, 40.5, 0.25))
SITE = Site(40.8, -121.5, 1000)
TRIO = Array(
    Telescope(
        ("1a", "1b", "2a"), ("x", "y"), "Trio", SITE, POSITIONS, (10e-9, 11e-9, 0, 0, 2e-9, 4e-9), (3, 4, 5)
    ),
    Band(4, 1.4e9, -5e5),
    5e5,
)


@pytest.fixture
def load(tmp_path):
    def load(toml=TOML, csv=CSV):
        (tmp_path / "array.toml").write_bytes(toml.encode())
        (tmp_path / "antennas.csv").write_bytes(csv if isinstance(csv, bytes) else csv.encode())
        return load_array(tmp_path / "array.toml")

    return load


@pytest.mark.parametrize(
    "csv",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ";"),
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", " , "),
        CSV.replace(",", "   "),
        CSV.replace("\n", ",,\n\n,,,\n"),
        "# " + CSV,
        "Antennas by name, 2024\nsep=,\n# name, east_m and so on\n" + CSV + "# surveyed in May\n",
        CSV.replace("name,east_m,north_m", 'Name,"East (m)",NORTH_M').replace("xy", '"X, Y"'),
        CSV.replace("xy", "TRUE").replace("11,", "11,no").replace("-", "\N{MINUS SIGN}"),
        CSV.replace("bad", "bad,notes").replace("xy", "xy,struck by lightning"),
    ],
    ids=range(13),
)
def test_tables_as_people_save_them(load, csv):
    assert load(csv=csv) == TRIO


@pytest.mark.parametrize(
    "toml",
    [
        "\ufeff" + TOML.replace("\n", "\r\n"),
        TOML.replace("[site]", "[Site]").replace("channels", "CHANNELS").replace('"x"', '"X"'),
        TOML + "[packets]\nanything = 1\n",
    ],
    ids=range(3),
)
def test_array_files_as_people_save_them(load, toml):
    assert load(toml) == TRIO


def test_an_oversampled_band_gives_its_rate(load):
    assert load(TOML + "sample_rate_hz = 6e5").sample_rate_hz == 6e5


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("1b", "1a", "line 3: the antenna name '1a' is already used on line 2"),
        ("north_m", "nort_m", "line 1: unknown column 'nort_m'; did you mean north_m"),
        ("delay_y_ns", "delay_y_us", "did you mean delay_y_ns"),
        ("name,", "", "lacks the column name"),
        ("up_m", "east_m", "two columns named east_m"),
        ("up_m", "z_m", "both as"),
        ("100.125", "100,125", "line 3: 8 cells, but the header has 7"),
        ("100.125", '"100,125"', "line 3: east_m is '100,125'.*decimal point"),
        ("100.125", "nan", "line 3: east_m is 'nan'"),
        ("100.125", "", "line 3: east_m is empty"),
        ("2a", "Total", "line 4: this looks like a row of totals"),
        ("xy", "z", "line 4: bad is 'z'"),
        ("east_m,north_m,up_m", "x_m,y_m,z_m", "line 2: .* not on its surface"),
        ("east_m,north_m,up_m", "latitude_deg,longitude_deg,height_m", "line 3: .* not on Earth"),
        (CSV.partition("\n")[0], "", "no header row"),
        (CSV.partition("\n")[2], "", "no rows"),
    ],
)
def test_a_bad_table_names_the_line_and_cause(load, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        load(csv=CSV.replace(old, new))


def test_a_table_in_another_encoding_is_refused(load):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        load(csv=CSV.encode("utf-16"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("polarizations", "polarisations", "did you mean polarizations"),
        ("channels", "chanels", r"\[band\]: unknown key 'chanels'; did you mean channels"),
        ("s = 4", 's = "four"', "channels must be a whole number"),
        ("s = 4", "s = 0", r"\[band\]: the number of channels"),
        ("s = 4", "s = true", "whole number"),
        ("1.4e9", "inf", "finite number"),
        ("40.8", "140.8", "not on Earth"),
        ("latitude_deg = 40.8", "", "latitude_deg is missing"),
        ("channel_width_hz = -5e5", "", "channel_width_hz is missing"),
        ('"y"', '"x"', "different letters"),
        ('"Trio"', "Trio", "not valid TOML.*line 1"),
        (TOML[TOML.index("[band]") :], "", r"\[band\] table is missing"),
    ],
)
def test_a_bad_array_file_names_the_cause(load, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        load(TOML.replace(old, new))


def test_a_capture_takes_an_array_file_with_no_band(load, tmp_path):
    load()
    (tmp_path / "array.toml").write_text(TOML[: TOML.index("[band]")])
    (tmp_path / "a.ci8").write_bytes(bytes(24))
    assert open_capture(tmp_path / "a.ci8", array=tmp_path / "array.toml", channels=2).array == Array(
        TRIO.telescope, Band(2)
    )


@pytest.mark.parametrize("columns", ["x_m,y_m,z_m", "latitude_deg,longitude_deg,height_m"])
def test_ecef_and_geodetic_positions_agree_with_pyuvdata(load, columns):
    utils = pytest.importorskip("pyuvdata.utils")
    where = {"latitude": np.radians(40.8), "longitude": np.radians(-121.5), "altitude": 1000.0}
    values = utils.ECEF_from_ENU(np.array(POSITIONS), **where)
    if columns.startswith("lat"):
        values = np.transpose(utils.LatLonAlt_from_XYZ(values)) * [180 / np.pi, 180 / np.pi, 1]
    csv = f"name,{columns}\n" + "".join(
        f"A{n},{a!r},{b!r},{c!r}\n" for n, (a, b, c) in enumerate(values.tolist())
    )
    np.testing.assert_allclose(load(csv=csv).telescope.positions_m, POSITIONS, atol=1e-5)
    centred = load(TOML[: TOML.index("[site]")] + TOML[TOML.index("[band]") :], csv).telescope
    np.testing.assert_allclose(centred.positions_m, POSITIONS - np.mean(POSITIONS, axis=0), atol=2e-3)
    assert centred.site.latitude_deg == pytest.approx(40.8, abs=1e-3)


def test_the_lwa_array_file(shared_data):
    array = load_array(shared_data / "lwa" / "array.toml")
    assert (array.telescope.n_inputs, array.band.channels, array.sample_rate_hz) == (128, 312, 23925.78125)
    assert {31, 48, 62, 63, 127} <= set(array.telescope.bad_inputs)
    assert array.telescope.cable_delays_s[1] == pytest.approx(291.583e-9, abs=1e-15)
