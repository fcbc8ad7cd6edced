"""``mercer warm``."""

from sklearn.base import is_classifier

from mercer.cli import warming
from mercer.cli.main import run


def test_warm_fits_every_model_that_it_lists(monkeypatch, capsys):
    fitted = []

    def first_of_each(cases):
        """Every kind of model is fitted once, so as not to compile all its forms here."""
        for model, X, y in cases():
            if X.shape[0] <= 2000 and repr(model) not in map(repr, fitted):
                fitted.append(model)
                yield model, X, y

    groups = {name: list(first_of_each(cases)) for name, cases in warming.GROUPS.items()}
    monkeypatch.setattr(warming, "GROUPS", {name: each.copy for name, each in groups.items()})
    assert run(["warm"]) == 0
    assert "ready" in capsys.readouterr().err
    assert len(fitted) > 20
    assert all(
        hasattr(model, "classes_" if is_classifier(model) else "report_") for model in fitted
    )
