"""Answers about layers of experts, as people read them."""

from collections.abc import Sequence

from gemmwise.cli.output import duration, one_line, print_table
from gemmwise.types.moe import USE_TMA, EngineConfig, MoeAnswer, MoeReview, MoeTables


def print_tables(answers: Sequence[MoeTables]) -> None:
    for answer in answers:
        _print_heading(answer)
        rows = [["tokens", "config", "second GEMM", "time", "default", "gain", "basis"]]
        for batch in answer.batches:
            chosen = batch.chosen
            rows.append(
                [
                    str(batch.tokens),
                    _config(chosen.config),
                    _config(chosen.down_config),
                    *(duration(each.runtime_s) for each in (chosen, batch.default)),
                    "default" if batch.keeps_default else f"{batch.gain:.2f}x",
                    chosen.basis,
                ]
            )
        print_table(rows, "><<>>><")
        print(f"\nExpected gain over the default: {answer.gain:.2f}x, as a geometric mean.\n")
    _print_notes(answers)


def print_review(review: MoeReview) -> None:
    _print_heading(review)
    rows = [["tokens", "entry", "time", "best", "share of best", "change"]]
    for entry in review.entries:
        changes = (
            f"{place}{' '.join(f'{key}={value}' for key, value in keys.items())}"
            for place, keys in (("", entry.changes), ("in _down: ", entry.down_changes))
            if keys
        )
        rows.append(
            [
                str(entry.tokens),
                _config(entry.given.config) if entry.given else "refused",
                duration(entry.given.runtime_s) if entry.given else "",
                duration(entry.best.runtime_s),
                f"{entry.efficiency:.2f}" if entry.efficiency else "",
                "; ".join(changes) or "nothing",
            ]
        )
    print_table(rows, "><>>><")
    print()
    for entry in review.entries:
        if entry.fault:
            print(one_line(f"At {entry.tokens} tokens: {entry.fault}."))
    if review.efficiency:
        print(f"The entries reach {review.efficiency:.2f} of the best, as a geometric mean.")
    _print_notes([review])


def _print_heading(answer: MoeAnswer) -> None:
    print(f"{answer.layer}, in {answer.engine} on {answer.gpu}")
    print(f"Times of both GEMMs, revision {answer.revision}\n")


def _print_notes(answers: Sequence[MoeAnswer]) -> None:
    notes = (note for each in answers for note in each.notes)
    warnings = (f"Warning: {each.warning}" for each in answers if each.warning)
    print(*dict.fromkeys((*notes, *warnings)), sep="\n", flush=True)


def _config(config: EngineConfig | None) -> str:
    form = "{BLOCK_SIZE_M}x{BLOCK_SIZE_N}x{BLOCK_SIZE_K} g{GROUP_SIZE_M} w{num_warps} s{num_stages}"
    return form.format(**config) + " TMA" * (USE_TMA in config) if config else ""
