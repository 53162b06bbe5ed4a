import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmwise import Config, InputError
from gemmwise.formats.triton_knobs import from_config, parse_names, to_config

LAUNCH = {"num_warps": 8, "num_stages": 3, "num_ctas": 1, "maxnreg": None}
TILES = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64}


@pytest.mark.parametrize(
    "spelling",
    ["BLOCK_{}", "BLOCK_SIZE_{}", "B{}", "TILE_{}", "{}_BLOCK", "{}_BLOCK_SIZE", "BLK_{}",
     "TILE_SIZE_{}", "Block{}", "BLOCK_{}_SIZE", "{}_TILE"],
)  # fmt: skip
@pytest.mark.parametrize("case", [str, str.lower])
def test_the_usual_spellings_of_tiles_need_no_help(spelling, case):
    tiles = {case(spelling.format(name[-1])): size for name, size in TILES.items()}
    assert to_config(tiles | LAUNCH) == Config("tiled", 128, 256, 64, stages=3, warps=8)


@pytest.mark.parametrize(
    ("field", "name"),
    [("swizzle", name) for name in ("GROUP_M", "GROUP_SIZE_M", "GROUP_SIZE", "SWIZZLE_M")]
    + [("split_k", name) for name in ("SPLIT_K", "splitK", "NUM_KSPLIT", "k_splits")],
)
def test_the_usual_spellings_of_groups_and_splits_need_no_help(field, name):
    config = to_config(TILES | LAUNCH | {name: 4})
    assert (getattr(config, field), config.knobs) == (4, ())


def test_further_integers_and_booleans_become_knobs():
    more = {"GROUP_M": 4, "GROUP_SIZE": 128, "EVEN_K": True, "ACC": "tl.float32"}
    config = to_config(TILES | LAUNCH | more | {"num_ctas": 2, "maxnreg": 128}, kernel="tma")
    assert (config.kernel, config.swizzle) == ("tma", 4)
    assert dict(config.knobs) == {"GROUP_SIZE": 128, "EVEN_K": 1, "num_ctas": 2, "maxnreg": 128}


def test_names_settle_an_ambiguity():
    fields = TILES | LAUNCH | {"TILE_M": 32}
    with pytest.raises(InputError, match="BLOCK_M and TILE_M could each be tile_m"):
        to_config(fields)
    config = to_config(fields, {"tile_m": "TILE_M"})
    assert (config.tile_m, config.knobs) == (32, (("BLOCK_M", 128),))


@pytest.mark.parametrize(
    ("fields", "names", "message"),
    [
        ({"ROWS": 64, "BN": 64, "BK": 64} | LAUNCH, None, "tile_m .the config has ROWS, BN, BK"),
        (TILES | LAUNCH, {"tile_m": "BLOK_M"}, "no knob BLOK_M; did you mean BLOCK_M"),
        (TILES | LAUNCH, {"BLOCK_M": "tile_m"}, "its keys are tile_m, tile_n"),
        (TILES | LAUNCH, {"tile_m": "a b"}, "give an identifier"),
        (TILES | LAUNCH, ["BLOCK_M"], "names: got"),
        (TILES | LAUNCH | {"BLOCK_K": "64"}, None, "BLOCK_K: got '64'"),
        (TILES, None, "num_warps: is missing"),
    ],
)
def test_errors_speak_in_the_users_spelling(fields, names, message):
    with pytest.raises(InputError, match=message):
        to_config(fields, names)


def test_a_split_is_written_only_for_a_kernel_that_has_one():
    config = to_config(TILES | LAUNCH)
    assert from_config(config) == TILES | {"GROUP_M": 8, "num_warps": 8, "num_stages": 3}
    assert from_config(config, {"split_k": "SK"})["SK"] == 1
    with pytest.raises(InputError, match="BLOCK_N would stand for two things"):
        from_config(config, {"tile_m": "BLOCK_N"})


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    config=st.builds(
        Config,
        st.just("tiled"),
        *[st.integers(1, 512)] * 6,
        swap_operands=st.booleans(),
        swizzle=st.integers(1, 64),
        knobs=st.dictionaries(st.sampled_from(["UNROLL", "maxnreg"]), st.integers(-9, 9)),
    ),
    names=st.sampled_from([None, {"tile_m": "ROWS", "split_k": "PARTS"}]),
)
def test_a_config_survives_the_round_trip(config, names):
    assert to_config(from_config(config, names), names) == config


def test_typed_names_are_read_unless_they_are_ambiguous():
    names = parse_names("--name", " tile_m = BM,swizzle=,tile_m=BM, ")
    assert names == {"tile_m": "BM", "swizzle": ""}
    for text in ("tile_m", "tile_m=BM,tile_m=ROWS"):
        with pytest.raises(InputError, match="--name: got 'tile_m"):
            parse_names("--name", text)
