import sys

from relumen.errors import install_exception_hook


def test_unexpected_exception_ends_with_its_root_cause_in_one_line(monkeypatch, capsys):
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    install_exception_hook()
    error = RuntimeError("Failed to evaluate ConfigExpression:\n$@evaluator.run()")
    error.__cause__ = MemoryError("out of\nmemory")
    sys.excepthook(RuntimeError, error, None)
    assert capsys.readouterr().err.splitlines()[-1] == "error: MemoryError: out of memory"
