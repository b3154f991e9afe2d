"""`pulseid evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pulseid.cli.options import Files, Label, reads_files
from pulseid.cli.output import note, print_json, print_rows

app = typer.Typer()


@app.command()
@reads_files
def evaluate(
    files: Files,
    *,
    reading: dict[str, Any],
    model: Annotated[Path, typer.Option("--model", metavar="MODEL", help="The model file.")],
    label: Label = None,
    form: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
) -> None:
    """Score the 16-bit model, as it is served, on labelled data.

    Accuracy and recall go by the best match. A stranger has a label that the model does not know.
    """
    from pulseid.api.identifier import load
    from pulseid.core.jit import load_without_blas

    load_without_blas()
    score = load(model).evaluate(*files, label=label, on_note=note, **reading)
    if form == "json":
        print_json(score.to_json())
        return
    if score.classes:
        print_rows(
            [
                {
                    "emitter": each.name,
                    "rows": each.rows,
                    "recall %": _percent(each.recall),
                    "precision %": _percent(each.precision),
                    "named %": _percent(each.named),
                    "unknown %": _percent(each.unknown),
                }
                for each in score.classes
            ]
        )
        print()
    if score.confusions:
        print("Commonest confusions")
        print_rows([vars(confusion) for confusion in score.confusions])
        print()
    print(f"{'rows':<20}{score.rows:>8,}")
    for name, share in {
        "accuracy": score.accuracy,
        "mean recall": score.mean_recall,
        "named rightly": score.named,
        "called unknown": score.unknown,
        "strangers unknown": score.strangers_unknown,
        "calibration error": score.calibration_error,
    }.items():
        if share is not None:
            print(f"{name:<20}{share:>8.2%}")


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)
