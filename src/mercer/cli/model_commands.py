"""The commands that need only a saved model: ``inspect`` and ``export``."""

from argparse import Namespace

from mercer.cli.printing import show
from mercer.inspection import summary
from mercer.io import models
from mercer.io.files import check_destination


def inspect(options: Namespace) -> None:
    """Describe a saved model."""
    model = models.load(options.model)
    result = summary.describe(model, *models.parts_of(model))
    show(result, summary.sections(result) + summary.note_sections(result["notes"]), options.json)


def export(options: Namespace) -> None:
    """Write a saved model for other software."""
    check_destination(options.output, options.model)
    models.export(models.load(options.model), options.output, options.format, options.interval)
